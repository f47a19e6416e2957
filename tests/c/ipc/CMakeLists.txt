covey_add_tests(ipc SOURCES helpers.c command.c dict.c pipe.c process.c queue.c)
covey_add_tests(ipc_kills SOURCES helpers.c victim.c dict_kills.c monitor_kills.c queue_kills.c
                LIBRARIES covey_kill_points)
# Stepping through the dynamic linker would take most of the time.
target_link_options(test_ipc_kills PRIVATE LINKER:-z,now)
# A sanitizer's own system calls would go through the tool too.
if(NOT COVEY_SANITIZE)
  covey_add_tests(ipc_tooled SOURCES tooled.c)
  target_link_options(test_ipc_tooled PRIVATE LINKER:--wrap=syscall,-z,now)
endif()
