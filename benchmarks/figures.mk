# The runs behind docs/figures.md. Results go to runs/, and an interrupted run resumes.
# Steering was tuned on TUNING alone. Runs that name no prompts use the bundled, separate set.

SMALL := HuggingFaceTB/SmolLM2-135M-Instruct
LARGER := HuggingFaceTB/SmolLM2-360M-Instruct
TUNING := benchmarks/data/prompts-128.jsonl
EVAL = $(BIN)/countermark eval --keyring runs/keys --output runs/$(@:figures-%=%) --batch-size 110
SHORT := --count 330 --length 25 --length 50 --second-model openai-community/gpt2
LONG := --count 300 --length 200 --full-length --no-baseline --robustness
PARAPHRASE := --paraphraser $(SMALL) --judged 40

# Each secret is its key's name, padded, so that runs repeat. Never mark real text with these.
keygen = printf '%-40s.' $(1) | $(BIN)/countermark keygen $(1) --keyring $@.part --model $(SMALL) --secret-file - $(2)

runs/keys: | .venv/installed
	rm -rf $@.part
	$(call keygen,gumbel)
	$(call keygen,context-2,--set context=2)
	$(call keygen,context-4,--set context=4)
	$(call keygen,nested,--scheme nested)
	$(call keygen,kgw,--scheme kgw)
	$(call keygen,hllmw,--scheme hllmw)
	$(call keygen,mpac,--scheme mpac)
	$(call keygen,single-3.0,--scheme kgw --set gamma=0.5 --set delta=3.0)
	$(call keygen,single-3.5,--scheme kgw --set gamma=0.5 --set delta=3.5)
	$(call keygen,single-4.0,--scheme kgw --set gamma=0.5 --set delta=4.0)
	$(call keygen,kgw-3.5,--scheme kgw --set delta=3.5)
	mv $@.part $@

figures-default: | runs/keys
	$(EVAL) --key gumbel --prompts $(TUNING)

figures-short: | runs/keys
	$(EVAL) $(SHORT) --key gumbel --key nested --key gumbel:50 --key gumbel:25

figures-short-360m: | runs/keys
	$(EVAL) $(SHORT) --key nested --key gumbel:50 --key gumbel:25 --model $(LARGER)

figures-nested: | runs/keys
	$(EVAL) --count 330 --length 50 --length 75 --length 100 --no-baseline \
		--key nested --key single-3.0 --key single-3.5 --key single-4.0 --key kgw-3.5

figures-robustness: | runs/keys
	$(EVAL) $(LONG) $(PARAPHRASE) --key gumbel --key nested --key kgw --key hllmw

figures-context: | runs/keys
	$(EVAL) $(LONG) --key context-2 --key context-4

figures-payload: | runs/keys
	$(EVAL) $(LONG) $(PARAPHRASE) --payload 5eedc0de --key gumbel --key mpac

figures-payload-steered: | runs/keys
	$(EVAL) $(LONG) --count 200 --payload 5eedc0de --key gumbel:200

figures-payload-short: | runs/keys
	$(EVAL) --count 200 --length 100 --full-length --no-baseline --payload 5eedc0de --key gumbel:100

figures-install: | .venv/installed
	benchmarks/install.sh

# Each other script in benchmarks/ is a figure of its own.
figures-%: benchmarks/%.py | runs/keys
	$(BIN)/python $<
