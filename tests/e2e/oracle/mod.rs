//! Results equal those of one call of the compiler's own driver, which takes no shortcut.

mod compare;
mod device_code;
mod generated;
mod plain;
mod samples;
