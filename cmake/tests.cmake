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
    # Test programs run side by side, so idle threads must sleep rather than spin. They leave a real GPU alone.
    set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT "OMP_WAIT_POLICY=passive;CUDA_VISIBLE_DEVICES=-1")
endforeach()

if(QTOOL_HAS_CUDA)
    file(GLOB emulator_sources CONFIGURE_DEPENDS tests/kernels/emulator/*.c)
    add_library(emulator SHARED ${emulator_sources})
    # The sanitizers cannot follow its fibers.
    target_compile_options(emulator PRIVATE -O2 -fno-sanitize=all -fcf-protection=none -Wno-unused-parameter)
    target_include_directories(emulator PRIVATE ${PROJECT_SOURCE_DIR})
    target_include_directories(emulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${OPENBLAS_INCLUDEDIR})
    target_link_libraries(emulator PRIVATE ${OPENBLAS_LINK_LIBRARIES} m ${CMAKE_DL_LIBS})
    set_target_properties(emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY emulator)
    foreach(name libcuda.so.1 libcublas.so.${CUDAToolkit_VERSION_MAJOR} libnccl.so.2)
        add_custom_command(TARGET emulator POST_BUILD
            COMMAND ${CMAKE_COMMAND} -E create_symlink libemulator.so emulator/${name})
    endforeach()
    add_dependencies(test_support emulator)
endif()
