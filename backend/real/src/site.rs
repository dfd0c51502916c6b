//! Settings that reach a library without the scenario's word: from the user's and the site's own files.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use collsim_models::Diagnostic;
use collsim_models::diagnostic::read_bytes;
use collsim_sim::rules::mca::{ENV_PREFIX, read_param_file};
use collsim_sim::rules::nccl::{Version, read_conf};

/// Components that take calls away from those that collsim models.
const OFFLOADS: [(&str, &CStr); 2] = [("hcoll", c"coll_hcoll_enable"), ("ucc", c"coll_ucc_enable")];

/// The value of one of Open MPI's parameters, or `None` under another MPI.
///
/// MPI's tool interface could say the same, but starting it loads every component, even those that are off.
///
/// # Safety
/// MPI must have started, and the parameter must have the type `T`.
unsafe fn parameter<T: Copy>(name: &CStr) -> Option<T> {
    type Find = unsafe extern "C" fn(*const c_char, *mut c_int) -> c_int;
    type Locate<T> = unsafe extern "C" fn(c_int, *mut *const T, *mut c_void, *mut c_void) -> c_int;
    // SAFETY: Open MPI declares the two functions so, and a missing one is null, which becomes `None`.
    unsafe {
        let find: Option<Find> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"mca_base_var_find_by_name".as_ptr()));
        let locate: Option<Locate<T>> =
            std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"mca_base_var_get_value".as_ptr()));
        let (mut index, mut value) = (0, null());
        let is_known =
            find?(name.as_ptr(), &mut index) == 0 && locate?(index, &mut value, null_mut(), null_mut()) == 0;
        value.as_ref().copied().filter(|_| is_known)
    }
}

/// What the files set, as variables, the weakest first. MPI must have started.
pub fn variables() -> Vec<(String, String)> {
    // SAFETY: this parameter is a string, which may be null.
    let listed = unsafe {
        let list = parameter::<*const c_char>(c"mca_base_param_files").filter(|list| !list.is_null());
        list.map(|list| CStr::from_ptr(list).to_string_lossy().into_owned()).unwrap_or_default()
    };
    // Both libraries skip the files that they cannot read.
    let mca_files = listed.rsplit(',').filter_map(|path| read_bytes(path.as_ref()).ok());
    let parameters = mca_files.flat_map(|bytes| read_param_file(&bytes).parameters);
    let of_user = std::env::var_os("NCCL_CONF_FILE")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".nccl.conf")));
    let nccl_files = [PathBuf::from("/etc/nccl.conf")]
        .into_iter()
        .chain(of_user)
        .filter_map(|path| read_bytes(&path).ok());
    let nccl = nccl_files.flat_map(|bytes| read_conf(&bytes, Version::NEWEST).environment);
    let parameters = parameters.map(|set| (format!("{ENV_PREFIX}{}", set.name), set.value));
    parameters.chain(nccl.map(|set| (set.name, set.value))).collect()
}

/// MPI must have started.
pub fn unmodelled_components() -> impl Iterator<Item = Diagnostic> {
    // SAFETY: both switches are integers.
    let active = OFFLOADS
        .into_iter()
        .filter(|(_, switch)| unsafe { parameter::<c_int>(switch) }.is_some_and(|on| on != 0));
    active.map(|(name, _)| {
        Diagnostic::warning(format!("coll/{name} is switched on and may take the calls, but is not modelled"))
            .help(format!("to measure what is predicted, add --mca coll_{name}_enable 0"))
    })
}
