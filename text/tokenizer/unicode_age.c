#include "text/tokenizer/unicode_age.h"

#include "text/words.h"

// From Unicode's Age property, up to version 15. A range runs on over characters whose age does not matter.
static const qt_point_range NEW_IN_9[] = {{0x8d4, 0x8e2},     {0x1dfb, 0x1dfb},   {0x2e43, 0x2e44},
                                          {0xa8c5, 0xa8c5},   {0x1123e, 0x1123e}, {0x11435, 0x1144f},
                                          {0x1145b, 0x1145d}, {0x11660, 0x1166c}, {0x11c2f, 0x11cb6},
                                          {0x1e000, 0x1e02a}, {0x1e944, 0x1e95f}, {0x1f23b, 0x1f23b}};
static const qt_point_range NEW_AFTER_9[] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8d3},     {0x9fd, 0x9fe},     {0xa76, 0xa76},
    {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},
    {0xcf3, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x1715, 0x1715},   {0x180f, 0x180f},   {0x1abf, 0x1ace},   {0x1b7d, 0x1b7e},   {0x1cf7, 0x1cf7},
    {0x1df6, 0x1dfa},   {0x2e45, 0x2e5d},   {0x32ff, 0x32ff},   {0xa7f2, 0xa7f4},   {0xa82c, 0xa82c},
    {0xa8ff, 0xa8ff},   {0xab69, 0xab69},   {0x10781, 0x107ba}, {0x10d24, 0x10f89}, {0x11070, 0x11074},
    {0x110c2, 0x110cd}, {0x11145, 0x11146}, {0x111ce, 0x111cf}, {0x11241, 0x11241}, {0x1133b, 0x1133b},
    {0x1145a, 0x1145a}, {0x1145e, 0x1145e}, {0x116b9, 0x116b9}, {0x1182c, 0x11b09}, {0x11d31, 0x11fff},
    {0x12ff1, 0x13455}, {0x16e97, 0x16f4f}, {0x16f7f, 0x16f87}, {0x16fe2, 0x16ff1}, {0x1cf00, 0x1cf46},
    {0x1e030, 0x1e4ef}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9}};

// Characters that have changed their category since.
static const struct {
    int32_t point;
    int last_version;
    utf8proc_category_t category;
} FORMER[] = {{0x166d, 9, UTF8PROC_CATEGORY_PO}, {0x1734, 9, UTF8PROC_CATEGORY_MN},
              {0x1885, 8, UTF8PROC_CATEGORY_LO}, {0x1886, 8, UTF8PROC_CATEGORY_LO},
              {0x1cf2, 9, UTF8PROC_CATEGORY_MC}, {0x1cf3, 9, UTF8PROC_CATEGORY_MC},
              {0xa9bd, 9, UTF8PROC_CATEGORY_MC}, {0x111c9, 9, UTF8PROC_CATEGORY_PO}};

bool qt_is_later_than_unicode(int32_t point, int version) {
    return qt_is_in_ranges(point, NEW_AFTER_9, QT_COUNT(NEW_AFTER_9)) ||
           (version < 9 && qt_is_in_ranges(point, NEW_IN_9, QT_COUNT(NEW_IN_9)));
}

utf8proc_category_t qt_category_in_unicode(int32_t point, int version) {
    for (size_t i = 0; i < QT_COUNT(FORMER) && point >= FORMER[i].point; i++)
        if (point == FORMER[i].point && version <= FORMER[i].last_version)
            return FORMER[i].category;
    return qt_is_later_than_unicode(point, version) ? UTF8PROC_CATEGORY_CN : utf8proc_category(point);
}
