# The program. All but main() is a library, so that tests can link it.
file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS cli/*.c)
list(FILTER cli_sources EXCLUDE REGEX "/cli/main\\.c$")
add_library(libcli STATIC ${cli_sources})
set_target_properties(libcli PROPERTIES OUTPUT_NAME qtool_cli)
target_link_libraries(libcli PUBLIC libqtool)

add_executable(qtool cli/main.c)
target_link_libraries(qtool PRIVATE libcli)
