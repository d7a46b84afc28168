add_subdirectory(config)
add_subdirectory(report)
add_subdirectory(vision)
add_subdirectory(cli)
