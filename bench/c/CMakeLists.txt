enable_language(CXX)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(bench_peers REQUIRED IMPORTED_TARGET libuv glib-2.0 tbb zlib)

add_executable(bench_c kernels.c rows.c with_covey.c with_covey_hpp.cpp with_glib.c with_libuv.c
               with_onetbb.cpp with_openmp.c with_pipes.c with_shared_memory.c)
target_compile_features(bench_c PRIVATE cxx_std_17)
target_compile_definitions(bench_c PRIVATE _GNU_SOURCE)
target_link_libraries(bench_c PRIVATE covey::covey PkgConfig::bench_peers OpenMP::OpenMP_C m)

add_executable(bench_instructions instructions.c)
target_link_libraries(bench_instructions PRIVATE covey::covey)
