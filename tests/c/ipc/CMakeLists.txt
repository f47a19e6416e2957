covey_add_tests(ipc SOURCES helpers.c command.c dict.c pipe.c process.c queue.c)
covey_add_tests(ipc_kills SOURCES helpers.c victim.c dict_kills.c keeper_kills.c queue_kills.c
                LIBRARIES covey_kill_points)
# Stepping through the dynamic linker would take most of the time.
target_link_options(test_ipc_kills PRIVATE LINKER:-z,now)
