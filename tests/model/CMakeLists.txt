# Spin checks the protocol in each scenario, and must find the fault in each broken variant.

if(COVEY_SANITIZE OR COVEY_COVERAGE)
  return()
endif()

function(covey_add_model name verdict)
  list(TRANSFORM ARGN PREPEND -D)
  add_test(NAME model/${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check" ${model} "${verdict}"
                                      ${ARGN})
  set_tests_properties(model/${name} PROPERTIES TIMEOUT 400)
endfunction()

set(model pool.pml)
set(sound "errors: 0")
covey_add_model(a_death_and_a_cancel_or_a_stop ${sound} CANCEL_OR_STOP DEATH)
covey_add_model(wakeups_and_notifications ${sound} WAKEUP NOTIFY)
covey_add_model(wakeups_with_a_death ${sound} WAKEUP DEATH)
covey_add_model(wakeups_with_a_cancel_or_a_stop ${sound} WAKEUP CANCEL_OR_STOP)
covey_add_model(notifications_with_a_death ${sound} NOTIFY DEATH)
covey_add_model(notifications_with_a_cancel_or_a_stop ${sound} NOTIFY CANCEL_OR_STOP)
covey_add_model(notifications_with_two_waiters ${sound} NOTIFY TWO_WAITERS)

set(hangs "invalid end state .at depth")
covey_add_model(rejects_a_claim_without_a_swap "errors: 1" CLAIM_WITHOUT_SWAP)
covey_add_model(rejects_a_finish_without_a_swap "violated.*outside_kills"
                CANCEL_OR_STOP FINISH_WITHOUT_SWAP)
covey_add_model(rejects_a_sleep_without_a_last_look ${hangs} WAKEUP SLEEP_WITHOUT_LOOKING)
covey_add_model(rejects_a_searcher_who_wakes_no_successor ${hangs} WAKEUP NO_SUCCESSOR)
covey_add_model(rejects_a_clean_up_that_wakes_no_worker ${hangs}
                WAKEUP DEATH CLEAN_UP_WAKES_NO_WORKER)
covey_add_model(rejects_a_clean_up_that_leaves_the_bit ${hangs}
                WAKEUP DEATH CLEAN_UP_LEAVES_THE_BIT)
covey_add_model(rejects_a_subscription_after_the_look ${hangs} NOTIFY SUBSCRIBE_AFTER_LOOKING)
covey_add_model(rejects_a_leader_who_hands_nothing_over ${hangs}
                NOTIFY TWO_WAITERS LEADER_HANDS_NOTHING_OVER)
covey_add_model(rejects_a_clean_up_that_wakes_no_leader ${hangs}
                NOTIFY DEATH CLEAN_UP_WAKES_NO_LEADER)

set(model run.pml)
covey_add_model(a_run_with_a_death ${sound} DEATH)
covey_add_model(a_run_with_a_stop ${sound} STOP)
covey_add_model(a_run_with_a_slow_item ${sound} SLOW)

set(fails "assertion violated")
covey_add_model(rejects_a_commit_without_a_swap ${fails} COMMIT_WITHOUT_SWAP)
covey_add_model(rejects_a_commit_before_the_result ${fails} COMMIT_BEFORE_WRITING)
covey_add_model(rejects_a_cut_without_a_swap ${fails} CUT_WITHOUT_SWAP)
covey_add_model(rejects_a_cut_before_the_recall "violated.*later_word" CUT_BEFORE_RECALL)
covey_add_model(rejects_a_record_collected_before_its_commit ${fails} COLLECT_BEFORE_COMMIT)
covey_add_model(rejects_a_clean_up_without_a_cut "violated.*lost" DEATH CLEAN_UP_WITHOUT_CUT)
covey_add_model(rejects_an_open_part_that_stays "violated.*lost" DEATH OPEN_PART_STAYS)
covey_add_model(rejects_a_run_that_starts_unwatched ${hangs} SLOW START_TELLS_NOBODY)
covey_add_model(rejects_a_watch_that_ends_without_a_swap ${hangs} SLOW UNWATCH_WITHOUT_SWAP)

set(model chunk.pml)
covey_add_model(a_chunk_with_a_death ${sound} DEATH)
covey_add_model(a_chunk_with_an_overdue_item ${sound} OVERDUE)
covey_add_model(rejects_a_chunks_commit_without_a_swap ${fails} COMMIT_WITHOUT_SWAP)
covey_add_model(rejects_a_kill_for_an_item_that_has_ended "violated.*overdue"
                OVERDUE KILL_AT_ANY_ITEM)
covey_add_model(rejects_a_death_blamed_on_an_earlier_item "violated.*present"
                DEATH CLEAN_UP_WITHOUT_LOOK)

set(model loan.pml)
covey_add_model(a_loan_of_a_slot ${sound})
covey_add_model(a_loan_for_a_slow_range ${sound} SLOW_RANGE)
covey_add_model(rejects_a_lender_who_wakes_nobody ${hangs} SLOW_RANGE LENDER_WAKES_NOBODY)
covey_add_model(rejects_a_lender_who_reads_its_slot_once ${hangs} LENDER_READS_ITS_SLOT_ONCE)
covey_add_model(rejects_a_look_before_the_slot_is_returned ${hangs} CALLER_LOOKS_BEFORE_RETURNING)

set(model forks.pml)
covey_add_model(forks_with_two_thieves ${sound})
covey_add_model(forks_behind_a_blocked_call ${sound} BLOCKING)
covey_add_model(rejects_a_pop_that_reads_before_it_writes "errors: 1" POP_READS_FIRST)
covey_add_model(rejects_a_thief_who_reads_the_tail_once "errors: 1" THIEF_READS_ONCE)
covey_add_model(rejects_a_contended_pop_without_the_lock "errors: 1" POP_WITHOUT_LOCK)
covey_add_model(rejects_a_look_before_the_fork_is_published ${hangs} BLOCKING LOOK_BEFORE_PUBLISHING)
covey_add_model(rejects_a_thief_who_wakes_nobody ${hangs} BLOCKING THIEF_WAKES_NOBODY)
covey_add_model(rejects_a_thief_who_backs_off_for_good ${hangs} BLOCKING THIEF_GIVES_UP)
covey_add_model(rejects_an_ancestry_checked_without_the_lock "violated.*found" ANCESTRY_WITHOUT_LOCK)
covey_add_model(rejects_a_joiner_who_sleeps_without_a_last_look ${hangs} BLOCKING SLEEP_WITHOUT_LOOKING)
