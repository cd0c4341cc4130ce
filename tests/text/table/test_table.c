#include "tests/support/capture.h"
#include "tests/support/test.h"
#include "text/table/numbers.h"

static const char *const likely[] = {"text", "label", NULL};

// Names and cells joined by '|', and rows by '/'.
static const char *spelled(const char *text, const char *const *names) {
    QT_AUTO(qt_table) table = {0};
    assert_ok(qt_table_read(&table, write_text("t", text), &(qt_table_options){.likely_names = names},
                            &test_error));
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

// An escape in the first key sends the same records through Jansson.
static void flat_json_gives_the_cells_of_any_other(void **state) {
    (void)state;
    const char *const values[] = {"0",
                                  "-0",
                                  "-12",
                                  "1.5",
                                  "1.50",
                                  "1.0",
                                  "-0.0",
                                  "0.0001",
                                  "0.00001",
                                  "1e3",
                                  "1E-7",
                                  "true",
                                  "false",
                                  "null",
                                  "\"é, \"",
                                  "\"\"",
                                  "\"a\\tb\"",
                                  "[1, 2]",
                                  "123456789012.345",
                                  "0.30000000000000004",
                                  "1234567890123456.5",
                                  "123456789012345678"};
    const char *const forms[] = {"{\"%s\": 1, \"b\": %s}\n\n{\"a\":2,\"b\":7}\n",
                                 "[ {\"%s\": 1,\n \"b\": %s},\n{\"a\": 2, \"b\": 7}\n]"};
    for (size_t i = 0; i < QT_COUNT(values); i++)
        for (size_t form = 0; form < QT_COUNT(forms); form++) {
            const char *general = spelled(test_format(forms[form], "\\u0061", values[i]), NULL);
            assert_string_equal(spelled(test_format(forms[form], "a", values[i]), NULL), general);
        }
    assert_string_equal(spelled("{\"a\": 1}\n{\"a\": 2, \"b\": 3}\n{\"b\": 4}", NULL), "a|b/1|/2|3/|4");
    assert_string_equal(spelled("{\"a\": 1, \"a\": 2}", NULL), "a/2");

    QT_AUTO(qt_table) table = {0};
    assert_ok(qt_table_read(&table, write_text("t", "{\"a\": 1}\n\n \n{\"a\": 2}\n"), NULL, &test_error));
    assert_int_equal(qt_table_line(&table, 1), 4);
}

static void flat_json_that_is_not_valid_is_refused(void **state) {
    (void)state;
    const char *const rests[] = {"01}]",  "1.}]", "-}]",  "1e}]",  "1e999}]", "truer}]",
                                 "\"b}]", "1,}]", "1},]", "1}] 2", "1}",      "\"\t\"}]"};
    for (size_t i = 0; i < QT_COUNT(rests); i++) {
        QT_AUTO(qt_table) table = {0};
        const char *path = write_text("t", test_format("[{\"a\": %s", rests[i]));
        assert_fails(qt_table_read(&table, path, NULL, &test_error), QT_ERR_INPUT, "not valid JSON");
    }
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
    return qt_table_read(&table, write_text("t.csv", text), &(qt_table_options){.likely_names = likely},
                         &test_error);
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
    assert_ok(qt_table_read(&table, write_text("t", "May\n\nText A,Label\na,1\n"),
                            &(qt_table_options){likely, .reporter = &captured->reporter}, &test_error));
    assert_contains(captured_text(captured), "line 3 is taken for the header");
}

static qt_status find(const char *header, const char *name, bool is_guess, int expected) {
    QT_AUTO(qt_table) table = {0};
    int column = 0;
    assert_ok(qt_table_read(&table, write_text("t", test_format("%s\n1,2\n", header)), NULL, &test_error));
    QT_TRY(qt_table_find_column(&table, name, is_guess, &column, &test_error));
    assert_int_equal(column, expected);
    return QT_OK;
}

static void names_match_loosely_but_never_by_choice(void **state) {
    (void)state;
    assert_ok(find("Text A,Label", "text_a", false, 0));
    assert_ok(find("Text A,Label", "text", false, -1));
    assert_ok(find("x,HÖHE", "ho\u0308he", false, 1));
    assert_ok(find("t,T", "T", false, 1));
    assert_fails(find("Label,LABEL", "label", false, 0), QT_ERR_INPUT, "'Label' and 'LABEL'");
    assert_fails(find("label,Label", "label", true, 0), QT_ERR_INPUT, "'label' and 'Label'");
    assert_fails(find("a,a", "a", false, 0), QT_ERR_INPUT, "two columns are named 'a'");
}

static void no_row_is_dropped_or_shifted(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"id,text,label\n1,a,0,\n2,b,1,\n3,c,0,\n", "id|text|label/1|a|0/2|b|1/3|c|0"},
        {"text,label\n\"7\",a,0\n\"2\",b,1\n", "|text|label/7|a|0/2|b|1"},
        {"text\na\n\ntext\n\"\"\n\n\n", "text/a//text/\"\""},
        {"\"text\"\n\"a\"\n\"\"\n", "text/a/"},
        {"{\"a\": 1}\n{}\n{\"a\": 3}\n", "a/1//3"},
        {"x,label\n1,a\n\xef\xbb\xbfx,Label\n2,b\n", "x|label/1|a/2|b"},
        {"0,1,2\n0,1,2\n5,4,3\n", "0|1|2/0|1|2/5|4|3"},
        {"  x    y label\n1.5   -2 a \n 10 3e-2 b\n", "x|y|label/1.5|-2|a/10|3e-2|b"},
        {"\"text\" \"label\"\n\"1\" \"a b\" 0\n\"2\" \"c\" 1\n", "|text|label/1|a b|0/2|c|1"},
        {"review text\ngood film\nbad film\n", "review text/good film/bad film"},
    };
    for (size_t i = 0; i < QT_COUNT(cases); i++)
        assert_string_equal(spelled(cases[i][0], likely), cases[i][1]);
    const char *const refused[][2] = {
        {"{\"text\":{\"0\":\"a\",\"1\":\"b\"}}", "one object that holds the whole table"},
        {"{\"text\":[\"a\",\"b\"],\"label\":[0,1]}", "one object that holds the whole table"},
        {"0.5,1\n0.7,0\n", "line 1: holds numbers like the rows below it"},
        {"2024-01-01,0.5,up\n2024-01-02,0.7,down\n", "no header"},
        {"good film,pos\nlabel,neg\nbad,neg\n", "line 1 looks like a row of data"},
        {"good film\ntext\nbad film\n", "line 1 looks like a row of data"},
        {"text,label,note\na,1,x\nb,y\nc,0,z\n", "line 3: the row that starts with 'b' has 2"},
        {"text,label\na,x\nlabel,text\ny,b\n", "line 3: is a header with the columns in another order"},
        {"day,label\nMon,2.5\nTue,4\nTotal,6.5\n", "line 4: column 'day': 'Total' starts a row of totals"},
    };
    for (size_t i = 0; i < QT_COUNT(refused); i++)
        assert_fails(read_file(refused[i][0]), QT_ERR_INPUT, refused[i][1]);
}

static qt_status read_first_price(const char *text, char mark, double expected) {
    QT_AUTO(qt_table) table = {0};
    double numbers[4];
    assert_ok(
        qt_table_read(&table, write_text("t", text), &(qt_table_options){.decimal_mark = mark}, &test_error));
    QT_TRY(qt_table_numbers(&table, 1, numbers, &test_error));
    assert_close(numbers[0], expected, 1e-12);
    return QT_OK;
}

static void a_file_has_one_decimal_mark(void **state) {
    (void)state;
    assert_ok(read_first_price("area;price\n50,5;2.006\n", 0, 2006));
    assert_ok(read_first_price("area;price\n50.5;2.006\n", 0, 2.006));
    assert_ok(read_first_price("area\tprice\n50.5\t2,006\n", 0, 2006));
    assert_ok(read_first_price("area,price\n50,2.006\n", 0, 2.006));
    assert_ok(read_first_price("area,price\n50,TRUE\n51,false\n", 0, 1));
    assert_fails(read_first_price("area;price\n50;2.006\n", 0, 0), QT_ERR_INPUT, "'2.006'", "--decimal-mark");
    assert_ok(read_first_price("area;price\n50;2.006\n", ',', 2006));
    assert_ok(read_first_price("area;price\n50;2.006\n", '.', 2.006));
    assert_fails(read_first_price("a\tb\n1\t986\n2\t1.000\n3\t1.014\n4\t1.028\n", 0, 0), QT_ERR_INPUT,
                 "line 3", "thousands");
    assert_fails(read_first_price("area;price\n50,5;2.5\n", 0, 0), QT_ERR_INPUT, "column 'area'",
                 "column 'price'", "another decimal mark");
    assert_ok(read_first_price("version;price\n1.10;2,5\n", ',', 2.5));
}

static qt_status read_numbers(const char *first, const char *second, double numbers[2]) {
    QT_AUTO(qt_table) table = {0};
    const char *text = test_format("text\tlabel\na\t%s\nb\t%s\n", first, second);
    assert_ok(qt_table_read(&table, write_text("t", text), &(qt_table_options){.likely_names = likely},
                            &test_error));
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
        TEST(flat_json_gives_the_cells_of_any_other),
        TEST(flat_json_that_is_not_valid_is_refused),
        TEST(quotation_marks_in_a_tsv_are_text_unless_a_program_wrote_them),
        TEST(missing_cells_are_empty),
        TEST(damage_is_named_with_its_line),
        TEST(a_title_gets_a_notice),
        TEST(names_match_loosely_but_never_by_choice),
        TEST(no_row_is_dropped_or_shifted),
        TEST(a_file_has_one_decimal_mark),
        TEST(a_column_decides_its_decimal_mark),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
