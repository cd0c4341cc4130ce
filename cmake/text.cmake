# What tests/peers/test_text.py compares with fairseq, sacreBLEU and sacremoses.
if(QTOOL_TESTS)
    add_executable(text_probe tests/peers/text_probe.c)
    target_link_libraries(text_probe PRIVATE libqtool)
endif()
