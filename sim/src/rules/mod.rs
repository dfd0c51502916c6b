//! The configuration files of MPI and NCCL: read, write, look up and lint. Nothing here simulates.
