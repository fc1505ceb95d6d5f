// What `-finstrument-functions` calls. The calls are added after libraries are linked, so the
// hooks are marked as used.
extern "C" {

extern __attribute__((device)) int entered_functions;

__attribute__((device, used)) void __cyg_profile_func_enter(void*, void*) {
  __atomic_fetch_add(&entered_functions, 1, __ATOMIC_RELAXED);
}

__attribute__((device, used)) void __cyg_profile_func_exit(void*, void*) {}
}
