# The shared library, which exports the functions of include/qtool.h and nothing else.
file(GLOB public_sources CONFIGURE_DEPENDS api/*.c)
add_library(qtool_shared SHARED ${public_sources})
set(exports ${PROJECT_SOURCE_DIR}/api/exports.map)
set_target_properties(qtool_shared PROPERTIES OUTPUT_NAME qtool VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports})
target_include_directories(qtool_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(qtool_shared PRIVATE libqtool)
# dlclose must leave it in place, since the pool's threads sleep in its code.
target_link_options(qtool_shared PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
