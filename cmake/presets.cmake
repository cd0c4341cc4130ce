# Compiles a folder of YAML files in. generated/FOLDER.inc gets one {"name", "text"} row per file, in order of
# name, for an array of qt_preset (regexes/presets.h).
function(qtool_embed_yaml folder)
    file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.yaml)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
    set(rows "")
    foreach(path ${files})
        get_filename_component(name ${path} NAME_WLE)
        file(READ ${path} bytes HEX)
        string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
        string(APPEND rows "{\"${name}\", \"${bytes}\"},\n")
    endforeach()
    file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/generated/${folder}.inc CONTENT "${rows}")
endfunction()

qtool_embed_yaml(regexes/presets)
qtool_embed_yaml(regexes/rename/presets)
