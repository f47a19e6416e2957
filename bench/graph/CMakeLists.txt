enable_language(CXX)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(graph_peers REQUIRED IMPORTED_TARGET tbb)

add_executable(bench_graph stencil.c with_onetbb.cpp)
target_compile_features(bench_graph PRIVATE cxx_std_17)
target_compile_definitions(bench_graph PRIVATE _GNU_SOURCE)
target_link_libraries(bench_graph PRIVATE covey::covey PkgConfig::graph_peers OpenMP::OpenMP_C)
