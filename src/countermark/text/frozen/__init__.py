"""Rules that stored marks depend on. They are frozen: a change here loses marked text.

They say what a sentence, a word, markup, a quotation and a homoglyph are, and how a page is laid
out. A better rule goes elsewhere, under a new setting or edition. The golden vectors pin these, and
also each scheme's own code and tables, which lie with that scheme.
"""
