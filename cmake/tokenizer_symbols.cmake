# text/tokenizer/ and regexes/ both define qt_pattern_compile. Remove this file once one of them is renamed.
set_source_files_properties(text/tokenizer/pattern.c text/tokenizer/pre_tokenizers.c
                            PROPERTIES COMPILE_DEFINITIONS qt_pattern_compile=qt_tokenizer_pattern_compile)
