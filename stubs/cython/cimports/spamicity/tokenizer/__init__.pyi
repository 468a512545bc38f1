from spamicity.tokenizer import bits as bits
