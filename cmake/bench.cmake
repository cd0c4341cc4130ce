# The programs of bench/run.
if(QTOOL_TESTS)
    add_executable(bench_limits bench/limits.c)
    target_compile_options(bench_limits PRIVATE -O2 -ffp-contract=fast)
    target_link_libraries(bench_limits PRIVATE libqtool)

    add_executable(bench_products bench/products.c)
    target_link_libraries(bench_products PRIVATE libqtool)

    add_executable(bench_calls bench/calls.c)
    target_link_libraries(bench_calls PRIVATE qtool_shared)
endif()
