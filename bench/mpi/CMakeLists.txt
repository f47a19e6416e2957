if(NOT COVEY_MPI)
  return()
endif()

add_executable(bench_mpi bench.c)
target_link_libraries(bench_mpi PRIVATE covey::covey_mpi)
