# CPU stand-ins for the CUDA driver and NCCL; see README.md. They are never installed.

function(add_standin target name soversion)
  add_library(${target} SHARED ${ARGN})
  gpuwire_warnings(${target})
  target_compile_options(${target} PRIVATE -O2)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  # Their threads may outlive a dlclose.
  target_link_options(${target} PRIVATE "LINKER:-z,nodelete" "LINKER:-z,defs")
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${soversion} UNITY_BUILD ON
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/standin")
endfunction()

add_standin(standin-cuda cuda 1
  cuda/addresses.cpp cuda/capture.cpp cuda/context.cpp cuda/library_kernel.cpp cuda/memory.cpp cuda/module.cpp
  cuda/pointers.cpp cuda/stream.cpp cuda/suite_kernels.cpp)
# A misaligned access traps, as it does on a GPU.
set_source_files_properties(cuda/library_kernel.cpp PROPERTIES
  INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/src/gpu/kernels"
  COMPILE_OPTIONS "-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fsanitize-undefined-trap-on-error")

add_standin(standin-nccl nccl 2
  nccl/communicator.cpp nccl/ending.cpp nccl/fabric.cpp nccl/group.cpp nccl/registration.cpp nccl/settings.cpp)
target_link_libraries(standin-nccl PRIVATE standin-cuda)

add_executable(gpuwire-standin-cases
  cases/device_buffer.cpp cases/harness.cpp cases/misuse.cpp
  cases/model.cpp cases/model_abort.cpp cases/model_cluster.cpp cases/model_driver.cpp
  cases/abort.cpp cases/blocking.cpp cases/cluster.cpp cases/direct.cpp cases/failure.cpp cases/interface.cpp
  cases/callers_graphs.cpp cases/page_tables.cpp cases/start.cpp cases/uploads.cpp)
gpuwire_warnings(gpuwire-standin-cases)
target_compile_options(gpuwire-standin-cases PRIVATE -O0)
target_link_libraries(gpuwire-standin-cases PRIVATE
  gpuwire::gpuwire standin-cuda standin-nccl Threads::Threads ${CMAKE_DL_LIBS})
# It exports its own dlopen, pthread_create and getifaddrs.
set_target_properties(gpuwire-standin-cases PROPERTIES ENABLE_EXPORTS ON)

foreach(part model start direct graphs failure abort cluster blocking page-tables uploads)
  add_test(NAME standin.${part} COMMAND gpuwire-standin-cases ${part}/)
  set_tests_properties(standin.${part} PROPERTIES
    LABELS standin TIMEOUT 180 ENVIRONMENT "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:standin-cuda>")
endforeach()

foreach(source whole_blocks stale_words)
  string(REPLACE _ - name ${source})
  add_executable(gpuwire-${name} ${source}.cpp)
  gpuwire_warnings(gpuwire-${name})
  target_include_directories(gpuwire-${name} PRIVATE "${PROJECT_SOURCE_DIR}/src/gpu/kernels")
  target_compile_options(gpuwire-${name} PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas -Wno-unused-function)
  add_test(NAME standin.${name} COMMAND gpuwire-${name})
  set_tests_properties(standin.${name} PROPERTIES LABELS standin TIMEOUT 180)
endforeach()
