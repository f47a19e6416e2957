enable_language(CXX)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(loops_peers REQUIRED IMPORTED_TARGET tbb)

add_executable(bench_loops kernels.c rows.c with_covey.c with_covey_futures.c with_onetbb.cpp
               with_openmp.c)
target_compile_features(bench_loops PRIVATE cxx_std_17)
target_link_libraries(bench_loops PRIVATE covey::covey PkgConfig::loops_peers OpenMP::OpenMP_C m)
