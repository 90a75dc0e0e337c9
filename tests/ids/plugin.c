/* Calls back while the loader holds its lock. */
extern void plugin_is_loading(void);

__attribute__((constructor)) static void on_load(void) { plugin_is_loading(); }
