# run.py configures this folder and says where the peers are.
option(MOORAGE_BENCH_CUDA "Build the benchmarks that need a GPU" OFF)
set(MOORAGE_BENCH_TORCH "" CACHE PATH "The folder of the torch package")
set(MOORAGE_BENCH_TORCH_VERSION "" CACHE STRING "Its version")
set(MOORAGE_BENCH_RMM "" CACHE PATH "The folder that holds the librmm and rapids_logger packages")

enable_language(CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# Position-independent library code would slow the peers that are compiled from headers.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)

function(add_bench name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINK")
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PRIVATE . ${PROJECT_SOURCE_DIR}/cli)
  target_link_libraries(${name} PRIVATE Threads::Threads ${arg_LINK})
endfunction()

add_bench(bench_describe host/describe.cpp LINK moorage_trace)
add_bench(bench_fixed host/fixed.cpp LINK moorage moorage_trace)
add_bench(bench_footprint host/footprint.cpp LINK moorage)
add_bench(bench_lookup host/lookup.cpp LINK moorage)
add_bench(bench_recording host/recording.cpp LINK moorage)
add_bench(bench_rdma host/rdma.cpp LINK moorage)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(ucs QUIET IMPORTED_TARGET ucx-ucs)
endif()
# The cache is not part of UCX's stable interface. This is Debian 12's release.
if(ucs_FOUND AND ucs_VERSION MATCHES "^1\\.13\\.")
  target_link_libraries(bench_rdma PRIVATE PkgConfig::ucs)
  target_compile_definitions(bench_rdma PRIVATE BENCH_UCX="${ucs_VERSION}")
endif()

if(NOT MOORAGE_BENCH_CUDA)
  return()
endif()

# The shared runtime, because PyTorch's libraries bring that one in.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
include(${PROJECT_SOURCE_DIR}/cmake/EnableCuda.cmake)

add_bench(bench_moorage allocators/moorage.cpp LINK moorage moorage_trace CUDA::cudart)
add_bench(bench_malloc_async allocators/malloc_async.cpp LINK moorage_trace CUDA::cudart)
add_bench(bench_slack slack/slack.cpp slack/work.cu LINK moorage moorage_trace CUDA::cudart)
add_bench(bench_pinned pinned/pinned.cpp LINK moorage CUDA::cudart)
add_bench(bench_copy copy/rates.cpp LINK moorage CUDA::cudart)
if(TARGET CUDA::cublas)
  add_bench(bench_copy_beside copy/beside.cpp LINK moorage CUDA::cudart CUDA::cublas)
endif()
add_bench(bench_preload preload/allocate.cpp LINK CUDA::cudart)
add_bench(bench_interfaces interfaces/moorage.cpp LINK moorage CUDA::cudart)
add_bench(bench_interfaces_cuda interfaces/cuda.cpp LINK CUDA::cudart)
add_bench(bench_sleep sleep/sleep.cpp LINK moorage CUDA::cudart)

if(MOORAGE_BENCH_TORCH)
  # The allocator lives in these two; libtorch_cuda would add seconds to each start.
  add_library(bench_c10 INTERFACE)
  target_link_libraries(bench_c10 INTERFACE CUDA::cudart
    ${MOORAGE_BENCH_TORCH}/lib/libc10_cuda.so ${MOORAGE_BENCH_TORCH}/lib/libc10.so)
  target_include_directories(bench_c10 SYSTEM INTERFACE ${MOORAGE_BENCH_TORCH}/include)
  target_compile_definitions(bench_c10 INTERFACE
    BENCH_TORCH_VERSION="${MOORAGE_BENCH_TORCH_VERSION}")
  add_bench(bench_pytorch allocators/pytorch.cpp LINK moorage_trace bench_c10)

  set(adapter ${PROJECT_SOURCE_DIR}/python/moorage/torch)
  file(GLOB adapter_sources CONFIGURE_DEPENDS ${adapter}/*/*.cpp)
  list(FILTER adapter_sources EXCLUDE REGEX "/(entry|host_allocator|saved_tensors|tags)\\.cpp$")
  add_library(bench_adapter SHARED allocators/pytorch_adapter.cpp ${adapter_sources})
  set_target_properties(bench_adapter PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_compile_options(bench_adapter PRIVATE -O2 -fno-plt)
  target_include_directories(bench_adapter PRIVATE . ${adapter})
  target_link_libraries(bench_adapter PRIVATE moorage bench_c10)
  add_bench(bench_moorage_torch allocators/pytorch.cpp LINK moorage_trace bench_c10 bench_adapter)
  target_compile_definitions(bench_moorage_torch PRIVATE BENCH_ADAPTER)

  # The host allocator registers itself when libtorch_cuda is loaded.
  add_bench(bench_pinned_pytorch pinned/pytorch.cpp LINK CUDA::cudart)
  target_include_directories(bench_pinned_pytorch SYSTEM PRIVATE ${MOORAGE_BENCH_TORCH}/include)
  target_link_directories(bench_pinned_pytorch PRIVATE ${MOORAGE_BENCH_TORCH}/lib)
  target_link_options(bench_pinned_pytorch PRIVATE LINKER:--no-as-needed LINKER:--allow-shlib-undefined)
  target_link_libraries(bench_pinned_pytorch PRIVATE torch_cuda torch_cpu c10_cuda c10)
endif()

if(MOORAGE_BENCH_RMM)
  set(rmm ${MOORAGE_BENCH_RMM}/librmm)
  set(logger ${MOORAGE_BENCH_RMM}/rapids_logger)
  add_library(bench_rmm INTERFACE)
  target_link_libraries(bench_rmm INTERFACE moorage_trace CUDA::cudart
    ${rmm}/lib64/librmm.so ${logger}/lib64/librapids_logger.so ${CMAKE_DL_LIBS})
  # The CCCL that librmm was built with comes before the toolkit's.
  target_include_directories(bench_rmm SYSTEM BEFORE INTERFACE
    ${rmm}/include/rapids ${rmm}/include ${logger}/include)
  target_compile_definitions(bench_rmm INTERFACE LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE)
  # librmm has no path to its logger, and only the older kind of rpath applies to it too.
  target_link_options(bench_rmm INTERFACE LINKER:--disable-new-dtags)
  add_bench(bench_rmm_pool allocators/rmm_pool.cpp LINK bench_rmm)
  add_bench(bench_interfaces_rmm interfaces/rmm.cpp LINK moorage bench_rmm)
  add_bench(bench_moorage_rmm allocators/moorage_rmm.cpp LINK moorage bench_rmm)
endif()
