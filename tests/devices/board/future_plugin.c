// A plugin of a later interface, of which only the first two fields can be known.

#include <npuscope/devices/plugin.h>

const npuscope_plugin* npuscope_get_plugin(void) {
  static const npuscope_plugin plugin = {.struct_size = sizeof plugin,
                                         .version = NPUSCOPE_PLUGIN_VERSION + 1};
  return &plugin;
}
