# The pool on MPI: what all pools do, and what is particular to this one.
if(NOT COVEY_MPI)
  return()
endif()

set(mpiexec env "MPIEXEC=${MPIEXEC_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/scripts/mpiexec")

covey_add_tests(mpi_behaviour SOURCES ranks.c LIBRARIES covey_behaviour covey_mpi
                LAUNCHER ${mpiexec} -n 3)
