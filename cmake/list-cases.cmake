# Run by CTest for each program of covey_add_tests(): asks it for its cases and adds them as tests.

execute_process(COMMAND "${program}" --list OUTPUT_VARIABLE cases RESULT_VARIABLE failed)
string(REGEX MATCHALL "[^\n]+" cases "${cases}")
if(failed OR NOT cases)
  add_test("${name}/lists_its_cases" false)
endif()

# A sanitizer's report from a worker process does not reach the exit status, so the text counts.
foreach(case IN LISTS cases)
  add_test("${name}/${case}" ${launcher} "${program}" "${case}")
  set_tests_properties("${name}/${case}" PROPERTIES ${properties} SKIP_RETURN_CODE 77
                       FAIL_REGULAR_EXPRESSION "(ERROR|WARNING): [A-Za-z]+Sanitizer;runtime error:")
  if(huge AND case MATCHES "${huge}")
    set_tests_properties("${name}/${case}" PROPERTIES LABELS slow RESOURCE_LOCK memory COST 100)
  endif()
endforeach()
