#include "tests/support/capture.h"
#include "tests/support/test.h"
#include "text/table/table.h"

static const char *const likely[] = {"text", "label", NULL};

// Names and cells joined by '|', and rows by '/'.
static const char *spelled(const char *text, const char *const *names) {
    QT_AUTO(qt_table) table = {0};
    assert_ok(qt_table_read(&table, write_text("t", text), names, NULL, &test_error));
    const char *all = "";
    for (size_t i = 0; i < table.columns.count; i++)
        all = test_format("%s%s%s", all, i ? "|" : "", table.columns.items[i]);
    for (size_t row = 0; row < table.rows.count; row++)
        for (int i = 0; i < (int)table.columns.count; i++) {
            qt_text cell = qt_table_cell(&table, row, i);
            all = test_format("%s%s%.*s", all, i ? "|" : "/", (int)cell.size, cell.data);
        }
    return all;
}

static void every_way_of_saving_gives_one_table(void **state) {
    (void)state;
    const char *const files[] = {
        "text\tlabel\na, b\t1\nc; d\t0\n",
        "\xef\xbb\xbftext\tlabel\r\n\"a, b\"\t1\r\n\r\nc; d\t0",
        "text,label\n\"a, b\",1\nc; d,0\n,\n",
        "text , label,,\n \"a, b\" ,1,,\nc; d,0,,\n",
        "text;label\na, b;1\n\"c; d\";0\n",
        "sep=;\ntext;label\na, b;1\n\"c; d\";0\n",
        "text|label\na, b|1\nc; d|0\n",
        "Reviews of May\n\ntext,label\n\"a, b\",1\nc; d,0\n",
        "Reviews;\n;\ntext;label\na, b;1\ntext;label\n\"c; d\";0\n",
        "{\"text\": \"a, b\", \"label\": 1}\n\n{\"label\": 0, \"text\": \"c; d\"}",
        "[\n {\"text\": \"a, b\", \"label\": 1},\n {\"text\": \"c; d\", \"label\": 0}\n]",
    };
    for (size_t i = 0; i < QT_COUNT(files); i++) {
        assert_string_equal(spelled(files[i], likely), "text|label/a, b|1/c; d|0");
        assert_string_equal(spelled(files[i], NULL), "text|label/a, b|1/c; d|0");
    }
    assert_string_equal(spelled("Reviews, May\ntext,label\na,1\n", likely), "text|label/a|1");
    assert_string_equal(spelled("label\n1,5\n2,5\n", likely), "label/1,5/2,5");
}

static void quotation_marks_in_a_tsv_are_text_unless_a_program_wrote_them(void **state) {
    (void)state;
    assert_string_equal(spelled("text\tlabel\n\" Go , \" he said\t1\n\"no, yes\"\t0\n", likely),
                        "text|label/\" Go , \" he said|1/\"no, yes\"|0");
    assert_string_equal(spelled("text\tlabel\n\"open\t1\nclosed\"\t0\n", likely),
                        "text|label/\"open|1/closed\"|0");
    assert_string_equal(spelled("text\tlabel\n\"whole\"\t1\n", likely), "text|label/\"whole\"|1");
    assert_string_equal(spelled("text\tlabel\n\"\"\"Go\"\" he said\"\t1\n\"two\nlines\"\t0\n", likely),
                        "text|label/\"Go\" he said|1/two\nlines|0");
    assert_string_equal(spelled("\"text\"\t\"label\"\n\"a\"\t1\n", likely), "text|label/a|1");
}

static void missing_cells_are_empty(void **state) {
    (void)state;
    assert_string_equal(spelled("text,label\na\nb,1\n", likely), "text|label/a|/b|1");
    assert_string_equal(spelled("{\"a\": null}\n{\"a\": NaN, \"b\": 0.1, \"c\": true}\n", NULL),
                        "a|b|c/||/|0.1|true");
}

static qt_status read_file(const char *text) {
    QT_AUTO(qt_table) table = {0};
    return qt_table_read(&table, write_text("t.csv", text), likely, NULL, &test_error);
}

static void damage_is_named_with_its_line(void **state) {
    (void)state;
    assert_fails(read_file("text,label\n\"a\nb\",1\nc, d,0\n"), QT_ERR_INPUT, "t.csv: line 4", "3 cells");
    assert_fails(read_file("text,label\na,1\n\"b,0\nc,1\n"), QT_ERR_INPUT, "line 3", "does not close");
    assert_fails(read_file("{\"text\": \"a\"}\n{\"text\": \"b\n"), QT_ERR_INPUT, "line 2", "JSON");
    assert_fails(read_file("text,label\ncaf\xe9,1\n"), QT_ERR_INPUT, "line 2", "UTF-8");
    assert_fails(read_file("text,label\n"), QT_ERR_INPUT, "no rows");
    assert_fails(read_file(""), QT_ERR_INPUT, "no rows");
}

static void a_title_gets_a_notice(void **state) {
    (void)state;
    captured_reports *captured = capture_reports();
    QT_AUTO(qt_table) table = {0};
    assert_ok(qt_table_read(&table, write_text("t", "May\n\nText A,Label\na,1\n"), likely,
                            &captured->reporter, &test_error));
    assert_contains(captured_text(captured), "line 3 is taken for the header");
    assert_int_equal(qt_table_find_column(&table, "text_a"), 0);
    assert_int_equal(qt_table_find_column(&table, "text"), -1);
}

static qt_status read_numbers(const char *first, const char *second, double numbers[2]) {
    QT_AUTO(qt_table) table = {0};
    const char *text = test_format("text\tlabel\na\t%s\nb\t%s\n", first, second);
    assert_ok(qt_table_read(&table, write_text("t", text), likely, NULL, &test_error));
    return qt_table_numbers(&table, 1, numbers, &test_error);
}

static void a_column_decides_its_decimal_mark(void **state) {
    (void)state;
    const struct {
        const char *first, *second;
        double expected;
    } cases[] = {{"1.234", "2", 1.234},         {"1,234", "2,5", 1.234},        {"1,234", "2.5", 1234},
                 {"0,125", "2", 0.125},         {"1.234,5", "2", 1234.5},       {"1,234.5", "2", 1234.5},
                 {"1\u202f234,5", "2", 1234.5}, {" \u22121.5e-2 ", "2", -0.015}};
    double numbers[2];
    for (size_t i = 0; i < QT_COUNT(cases); i++) {
        assert_ok(read_numbers(cases[i].first, cases[i].second, numbers));
        assert_close(numbers[0], cases[i].expected, 1e-12);
    }
    assert_fails(read_numbers("2", "1,234", numbers), QT_ERR_INPUT, "line 3", "'1,234'", "thousands");
    assert_fails(read_numbers("1.5", "2,5", numbers), QT_ERR_INPUT, "line 3", "another decimal mark");
    assert_fails(read_numbers("1", "", numbers), QT_ERR_INPUT, "line 3: column 'label'", "empty");
    const char *const others[] = {"nan", "1e999", "0x10", "1 2", "-", "1.2.3"};
    for (size_t i = 0; i < QT_COUNT(others); i++)
        assert_fails(read_numbers("1", others[i], numbers), QT_ERR_INPUT, "not a number");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_way_of_saving_gives_one_table),
        TEST(quotation_marks_in_a_tsv_are_text_unless_a_program_wrote_them),
        TEST(missing_cells_are_empty),
        TEST(damage_is_named_with_its_line),
        TEST(a_title_gets_a_notice),
        TEST(a_column_decides_its_decimal_mark),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
