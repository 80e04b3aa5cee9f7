"""Token ids and the vocabulary file name, shared by data preparation and translation models."""

PAD_ID, UNK_ID, BOS_ID, EOS_ID = range(4)
VOCABULARY_FILE = "vocabulary.model"  # a SentencePiece model
