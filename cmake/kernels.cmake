# Each instruction set is one file with its own flags; the table is chosen at run time.
set(simd ${PROJECT_SOURCE_DIR}/kernels/simd)
set_source_files_properties(${simd}/portable.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_source_files_properties(${simd}/avx2.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-mavx2;-mfma")
    set_source_files_properties(${simd}/avx512.c PROPERTIES COMPILE_OPTIONS
                                "-ffp-contract=fast;-mfma;-mavx512f;-mavx512dq")
endif()
# This test has vectors wider than its instruction set, and passes none of them to another file.
set_source_files_properties(tests/kernels/test_tables.c PROPERTIES COMPILE_OPTIONS "-Wno-psabi")
