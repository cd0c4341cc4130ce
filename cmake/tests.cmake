# Each tests/FOLDER/test_TOPIC.c is one CMocka program, built as the target test_FOLDER_TOPIC.
if(NOT QTOOL_TESTS)
    return()
endif()
enable_testing()
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC libqtool PkgConfig::CMOCKA)
target_compile_definitions(test_support PRIVATE QTOOL_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                QTOOL_PROGRAM="${PROJECT_BINARY_DIR}/qtool")

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tests/test_*.c)
foreach(source ${test_sources})
    string(REGEX REPLACE "^tests/(.*)/test_(.*)\\.c$" "test_\\1_\\2" name ${source})
    string(REPLACE "/" "_" name ${name})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    if(name MATCHES "^test_cli_")
        target_link_libraries(${name} PRIVATE libcli)
        add_dependencies(${name} qtool)
    endif()
    add_test(NAME ${name} COMMAND ${name})
    # Test programs run side by side, so idle threads must sleep rather than spin.
    set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
