// Where jiant keeps the parts of its BiLSTM.
#pragma once

#define QT_JIANT_WORDS "sent_encoder._text_field_embedder.token_embedder_words.weight"
#define QT_JIANT_CHARACTERS "sent_encoder._text_field_embedder.token_embedder_elmo."
#define QT_JIANT_ENCODER "sent_encoder._phrase_layer._module."
// After a task's name.
#define QT_JIANT_POOLER "_mdl.pooler.project"
#define QT_JIANT_ATTENTION "_mdl.attn._modeling_layer._module."
#define QT_JIANT_CLASSIFIER "_mdl.classifier.classifier"
