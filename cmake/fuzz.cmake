# libFuzzer targets, for scripts/fuzz. They need clang and QTOOL_SANITIZE.
option(QTOOL_FUZZ "Build the fuzzers" OFF)
if(NOT QTOOL_FUZZ)
    # Compiled with the tests, so that they stay whole and are linted.
    if(QTOOL_TESTS)
        add_library(fuzz_sources OBJECT tests/fuzz/reader.c tests/fuzz/config.c tests/fuzz/jinja.c
                    tests/fuzz/folders.c tests/fuzz/packed.c tests/fuzz/seed.c)
        target_compile_definitions(fuzz_sources PRIVATE FUZZ_SCRATCH="scratch" FUZZED_READER="qtool")
        target_link_libraries(fuzz_sources PRIVATE libqtool)
    endif()
    return()
endif()

# Only what the readers need. The linker takes from it what they call.
file(GLOB_RECURSE fuzzed_sources CONFIGURE_DEPENDS base/*.c kernels/coded/*.c ckpt/*.c text/*.c regexes/*.c
     families/*.c convert/*.c)
add_library(fuzzed STATIC ${fuzzed_sources} tests/support/samples.c tests/support/sample_folders.c
            tests/support/packed_samples.c tests/support/onnx_sample.c)
target_include_directories(fuzzed PUBLIC $<TARGET_PROPERTY:libqtool,INCLUDE_DIRECTORIES>)
target_compile_definitions(fuzzed PUBLIC PCRE2_CODE_UNIT_WIDTH=8 QTOOL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(fuzzed PUBLIC -fsanitize=fuzzer-no-link)
target_link_libraries(fuzzed PUBLIC protobuf_messages PkgConfig::LIBRARIES Threads::Threads m)

add_executable(fuzz_seed tests/fuzz/seed.c)
target_link_libraries(fuzz_seed PRIVATE fuzzed)

foreach(parser config jinja packed)
    add_executable(fuzz_${parser} tests/fuzz/${parser}.c)
    target_link_libraries(fuzz_${parser} PRIVATE fuzzed -fsanitize=fuzzer)
endforeach()

foreach(reader qtool safetensors torch legacy tar npy npz gguf gguf_bpe gguf_spm imatrix onnx)
    add_executable(fuzz_${reader} tests/fuzz/reader.c)
    target_compile_definitions(fuzz_${reader} PRIVATE FUZZED_READER="${reader}")
    target_link_libraries(fuzz_${reader} PRIVATE fuzzed -fsanitize=fuzzer)
    target_link_options(fuzz_${reader} PRIVATE
        LINKER:--wrap=qt_mapped_file_open,--wrap=qt_mapped_file_evict,--wrap=qt_mapped_file_release)
endforeach()

add_executable(fuzz_folders tests/fuzz/folders.c)
target_compile_definitions(fuzz_folders PRIVATE FUZZ_SCRATCH="${PROJECT_BINARY_DIR}/scratch")
target_link_libraries(fuzz_folders PRIVATE fuzzed -fsanitize=fuzzer)
target_link_options(fuzz_folders PRIVATE
    LINKER:--wrap=qt_mapped_file_open,--wrap=qt_mapped_file_evict,--wrap=qt_mapped_file_release)
