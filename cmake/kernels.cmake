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
endif()
# These tests have vectors wider than their instruction set, and pass none of them to another file.
set_source_files_properties(tests/kernels/test_tables.c tests/kernels/test_paired_gemm.c
                            PROPERTIES COMPILE_OPTIONS "-Wno-psabi")
