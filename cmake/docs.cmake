# The target "docs" turns the public headers into HTML and man pages, which are installed if built.

configure_file(cmake/Doxyfile.in Doxyfile @ONLY)
add_custom_target(docs
                  COMMAND "${CMAKE_COMMAND}" -E rm -rf docs
                  COMMAND doxygen Doxyfile
                  COMMAND "${CMAKE_COMMAND}" -E echo "Open ${PROJECT_BINARY_DIR}/docs/html/index.html"
                  VERBATIM)

if(COVEY_INSTALL)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/docs/html" TYPE DOC OPTIONAL)
  # Doxygen also writes a page for each field, and names such as "size" are not ours to take.
  install(DIRECTORY "${PROJECT_BINARY_DIR}/docs/man/man3" TYPE MAN OPTIONAL
          FILES_MATCHING PATTERN "covey*.3")
endif()
