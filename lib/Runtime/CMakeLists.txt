# The runtime ships with compiled modules, so it links neither LLVM nor CUDA.
add_library(lowp_runtime SHARED
  Call.cpp Cpu.cpp Device.cpp Driver.cpp Frame.cpp Hip.cpp Module.cpp OpenMP.cpp Tensor.cpp)
set_target_properties(lowp_runtime PROPERTIES CXX_VISIBILITY_PRESET hidden
                                              VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(lowp_runtime PRIVATE ${CMAKE_DL_LIBS})
# It is on the path of every call, whatever the build type.
target_compile_options(lowp_runtime PRIVATE -O2)
if(LOWP_SANITIZE) # It calls drivers through C's ABI, with `void *` for each kind of handle.
  target_compile_options(lowp_runtime PRIVATE -fno-sanitize=function)
endif()
