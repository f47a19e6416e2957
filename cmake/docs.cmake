# The target "man" turns the public headers into man pages, and into the XML from which
# scripts/make-site builds the site's reference. The pages and the site are installed if built.

configure_file(cmake/Doxyfile.in Doxyfile @ONLY)
configure_file(cmake/Doxyfile-xml.in Doxyfile-xml @ONLY)
add_custom_target(man
                  COMMAND "${CMAKE_COMMAND}" -E rm -rf docs/man docs/xml
                  COMMAND doxygen Doxyfile
                  COMMAND doxygen Doxyfile-xml
                  VERBATIM)

if(COVEY_INSTALL)
  install(DIRECTORY "${PROJECT_BINARY_DIR}/docs/html" TYPE DOC OPTIONAL)
  # Doxygen also writes a page for each field, and names such as "size" are not ours to take.
  install(DIRECTORY "${PROJECT_BINARY_DIR}/docs/man/man3" TYPE MAN OPTIONAL
          FILES_MATCHING PATTERN "covey*.3")
endif()
