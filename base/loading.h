// Functions of libraries that are loaded on demand.
#pragma once

#include <dlfcn.h>

#define QT_TEXT_OF(name) QT_QUOTED(name) // after a header's macros have renamed it
#define QT_QUOTED(name) #name

// Sets table.name, and is NULL if the library lacks it.
#define QT_LOAD_FUNCTION(library, table, name) (*(void **)&(table).name = dlsym(library, QT_TEXT_OF(name)))
