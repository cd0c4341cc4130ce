# Writes train, valid and test in two made-up languages, "xx" and "yy", into the folder `out`.
# Besides its words, yy differs in order: adjectives follow their noun, and the verb moves from last to second.

# Park and Miller's generator, so that every awk makes the same corpus.
function draw(count) {
    state = state * 16807 % 2147483647
    return int(state / 2147483647 * count)
}

function invent(consonants,    word) {
    do {
        word = ""
        while (length(word) < 4 + 2 * draw(2))
            word = word substr(consonants, 1 + draw(length(consonants)), 1) substr("aeiou", 1 + draw(5), 1)
    } while (word in taken)
    taken[word] = 1
    return word
}

function add_words(kind, count,    i) {
    size[kind] = count
    for (i = 0; i < count; i++) {
        xx_word[kind, i] = invent("bdgkrtz")
        yy_word[kind, i] = invent("flmnpsv")
    }
}

# Sets xx and yy to one word, or below to one phrase.
function pick(kind,    i) {
    i = draw(size[kind])
    xx = xx_word[kind, i]
    yy = yy_word[kind, i]
}

function noun_phrase(    x, y) {
    pick("noun"); x = xx; y = yy
    if (draw(2)) {
        pick("adjective"); x = xx " " x; y = y " " yy
    }
    pick("article"); xx = xx " " x; yy = yy " " y
}

function write_split(name, count,    x, y, object_x, object_y) {
    while (count-- > 0) {
        noun_phrase(); x = xx; y = yy
        noun_phrase(); object_x = xx; object_y = yy
        pick("verb")
        print x, object_x, xx, "." > (out "/" name ".xx")
        print y, yy, object_y, "." > (out "/" name ".yy")
    }
}

BEGIN {
    state = 20200415
    add_words("article", 4)
    add_words("noun", 120)
    add_words("adjective", 60)
    add_words("verb", 60)
    write_split("train", 6000)
    write_split("valid", 200)
    write_split("test", 200)
}
