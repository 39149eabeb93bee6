# The other schemes' runs. Raise a count, as in `make figures-sweet SWEET_REPLIES=300`, and
# only the further replies are written.

SWEET_REPLIES ?= 32
CODE_REPLIES ?= 56
KTH_REPLIES ?= 60
DUWAK_REPLIES ?= 24
SEMSTAMP_REPLIES ?= 14
K_SEMSTAMP_REPLIES ?= 7

SCHEMES_EVAL = $(BIN)/countermark eval --keyring runs/schemes/keys
PROSE = $(SCHEMES_EVAL) --output runs/schemes/prose --length 200 --full-length --no-baseline
CODE = $(SCHEMES_EVAL) --output runs/schemes/code --length 200 --code --count $(CODE_REPLIES) \
	--prompts benchmarks/data/code-prompts-100.jsonl
SENTENCES = $(SCHEMES_EVAL) --output runs/schemes/sentences --length 400 --full-length \
	--no-baseline --sentences 12 --robustness $(PARAPHRASE)

runs/schemes/fit.jsonl: | runs/keys
	mkdir -p $(@D)
	$(BIN)/python benchmarks/tuning_replies.py > $@.part
	mv $@.part $@

runs/schemes/keys: | runs/schemes/fit.jsonl
	rm -rf $@.part
	for name in gumbel nested kgw sweet kth duwak semstamp; do \
		$(call keygen,$$name,--scheme $$name) || exit; done
	$(call keygen,k-semstamp,--scheme k-semstamp --fit runs/schemes/fit.jsonl)
	$(call keygen,sweet-8,--scheme sweet --set delta=8)
	$(call keygen,kgw-4,--scheme kgw --set delta=4)
	mv $@.part $@

figures-sweet: | runs/schemes/keys
	$(PROSE) --count $(SWEET_REPLIES) --key sweet

figures-code: | runs/schemes/keys
	$(CODE) --key sweet --key kgw-4
	$(CODE) --key sweet-8 --no-baseline --entropy-model $(SMALL)

figures-kth: | runs/schemes/keys
	$(PROSE) --count $(KTH_REPLIES) --key kth --key gumbel --key nested --robustness

figures-duwak: | runs/schemes/keys
	$(PROSE) --count $(DUWAK_REPLIES) --key nested
	$(PROSE) --count $(DUWAK_REPLIES) --key duwak --entropy-model $(SMALL)

figures-sentences: | runs/schemes/keys
	$(PROSE) --count 40 --key kgw --robustness $(PARAPHRASE)
	$(SENTENCES) --count $(SEMSTAMP_REPLIES) --key semstamp
	$(SENTENCES) --count $(K_SEMSTAMP_REPLIES) --key k-semstamp

figures-scheme_false_positives figures-scheme_speed: | runs/schemes/keys
