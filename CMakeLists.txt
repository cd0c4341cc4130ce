cmake_minimum_required(VERSION 3.18)
project(qtool VERSION 0.1.0 LANGUAGES C)

option(QTOOL_TESTS "Build the tests" ON)
option(QTOOL_WERROR "Treat warnings as errors" OFF)
option(QTOOL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2") # assertions stay on
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_GNU_SOURCE QTOOL_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -fno-math-errno
                    -fno-semantic-interposition)
add_compile_options(-fopenmp-simd) # for `#pragma omp simd`, which needs no library
if(QTOOL_WERROR)
    add_compile_options(-Werror)
endif()
if(QTOOL_SANITIZE)
    add_compile_options(-g1 -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
endif()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET zlib libdeflate yaml-0.1 libpcre2-8 jansson libutf8proc libprotobuf-c)
pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8) # not linked: its header holds the code
pkg_check_modules(OPENBLAS REQUIRED openblas) # not linked: kernels/blas.c loads it

set(floors base kernels ckpt text regexes families convert model tasks train quantize jobs)
list(TRANSFORM floors APPEND "/*.c" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ${patterns})
list(FILTER library_sources EXCLUDE REGEX "/kernels/(cuda/[^/]*|ranks/(no_)?mpi.c)$") # cmake/ picks among these
add_library(libqtool STATIC ${library_sources})
set_target_properties(libqtool PROPERTIES OUTPUT_NAME qtool_core)
target_include_directories(libqtool PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(libqtool PUBLIC PCRE2_CODE_UNIT_WIDTH=8)
target_link_libraries(libqtool PUBLIC PkgConfig::LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})
set_source_files_properties(kernels/blas.c PROPERTIES
    COMPILE_OPTIONS "-isystem${OPENBLAS_INCLUDEDIR}" COMPILE_DEFINITIONS QT_OPENBLAS_FOLDER="${OPENBLAS_LIBDIR}")

# A part that needs build rules of its own keeps them in cmake/.
file(GLOB parts CONFIGURE_DEPENDS cmake/*.cmake)
foreach(part ${parts})
    include(${part})
endforeach()
