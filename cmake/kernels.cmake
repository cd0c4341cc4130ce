# Each instruction set is one file with its own flags; the table is chosen at run time.
set(simd ${PROJECT_SOURCE_DIR}/kernels/simd)
set_source_files_properties(${simd}/portable.c ${simd}/neon.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(avx2 "-ffp-contract=fast;-mavx2;-mfma;-mf16c")
    set(avx512 "${avx2};-mavx512f;-mavx512dq;-mavx512bw;-mavx512vl")
    set_source_files_properties(${simd}/avx2.c PROPERTIES COMPILE_OPTIONS "${avx2}")
    set_source_files_properties(${simd}/avx512.c PROPERTIES COMPILE_OPTIONS "${avx512}")
    set_source_files_properties(${simd}/avx512_bf16.c PROPERTIES COMPILE_OPTIONS "${avx512};-mavx512bf16")
    set_source_files_properties(${simd}/avx512_vnni.c PROPERTIES COMPILE_OPTIONS "${avx512};-mavx512vnni")
    set_source_files_properties(${simd}/avx512_vbmi.c PROPERTIES COMPILE_OPTIONS "${avx512};-mavx512vnni;-mavx512vbmi")
endif()
# These tests have vectors wider than their instruction set, and pass none of them to another file.
set_source_files_properties(tests/kernels/test_tables.c tests/kernels/test_paired_gemm.c
                            PROPERTIES COMPILE_OPTIONS "-Wno-psabi")

# For scripts/test-avx512: the AVX-512 files once more, for any processor, on the header in tests/kernels/avx512/.
# Linked before the library, they take the place of its own. qtool_avx512 is the whole program on them.
if(QTOOL_TESTS AND avx512)
    add_library(emulated_avx512 OBJECT EXCLUDE_FROM_ALL)
    file(GLOB emulated CONFIGURE_DEPENDS ${simd}/avx512*.c)
    foreach(source ${emulated} ${PROJECT_SOURCE_DIR}/kernels/backend.c)
        # Each -mavx512f becomes the macro __AVX512F__, once SIMDe has been read without it.
        get_source_file_property(flags ${source} COMPILE_OPTIONS)
        list(FILTER flags INCLUDE REGEX "^-m")
        string(TOUPPER "${flags}" flags)
        list(TRANSFORM flags REPLACE "^-M(.*)" "#define __\\1__ 1\n")
        string(JOIN "" text "#include <immintrin.h>\n" ${flags} "#include \"${source}\"\n")
        get_filename_component(name ${source} NAME)
        file(GENERATE OUTPUT emulated/${name} CONTENT "${text}")
        target_sources(emulated_avx512 PRIVATE ${PROJECT_BINARY_DIR}/emulated/${name})
    endforeach()
    target_include_directories(emulated_avx512 SYSTEM PRIVATE tests/kernels/avx512)
    target_compile_options(emulated_avx512 PRIVATE -O1 -w -Wno-psabi) # the real build gives the warnings
    target_link_libraries(emulated_avx512 PUBLIC libqtool)
    add_executable(check_avx512 EXCLUDE_FROM_ALL tests/kernels/check_table.c)
    target_link_libraries(check_avx512 PRIVATE emulated_avx512)
    add_executable(qtool_avx512 EXCLUDE_FROM_ALL cli/main.c)
    target_link_libraries(qtool_avx512 PRIVATE emulated_avx512 libcli)
endif()
