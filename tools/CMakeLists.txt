add_subdirectory(common)
add_subdirectory(lowp-opt)
add_subdirectory(lowp-compile)
add_subdirectory(lowp-run)
