// The largest sizes that a model's settings may have.
#pragma once

enum { QT_MAX_LAYERS = 4096, QT_MAX_WIDTH = 1 << 20, QT_MAX_POSITIONS = 1 << 20, QT_MAX_CLASSES = 1 << 26 };
enum { QT_MAX_EXPERTS = 1024, QT_MAX_EXPERTS_IN_ALL = 1 << 16 }; // of a block, and of a model
enum { QT_MAX_HEAD_LAYERS = 16, QT_MAX_HEADS = 256 };            // of a recurrent model
