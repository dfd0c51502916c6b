//! Collective algorithms, each written once. They know neither costs nor how they are selected.
