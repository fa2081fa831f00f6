PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
BIN := $(VENV)/bin

.PHONY: help demo test test-fleet test-peers test-arm64 soak lint bench accuracy scale reproduce starter pins programs \
	flash site upgrade backup renew revoke

help:
	@echo "make demo        train a small fleet on this machine, and watch it in a browser"
	@echo "make test        run the tests"
	@echo "make test-fleet  run the playbooks on hosts that boot systemd; needs root"
	@echo "make test-peers  run twelve peers and two bridges through loss and partitions"
	@echo "make test-arm64  run an agent on the aarch64 wheels, under emulation; needs root"
	@echo "make soak        put fleets through 600 random faults, and check nothing is lost; needs root"
	@echo "make lint        run ruff, mypy, import-linter and ansible-lint"
	@echo "make bench       measure Covey beside Opacus, PyTorch, Flower and NFStream"
	@echo "make scale       measure rekeying, and runs of up to 1,000 devices on Mosquitto"
	@echo "make accuracy    measure accuracy on public data: make accuracy DATA=FOLDER"
	@echo "make reproduce   repeat the papers' experiments: make reproduce DATA=FOLDER"
	@echo "make flash, site, upgrade, backup, renew, revoke"
	@echo "                 run that playbook on ./fleet: make revoke ARGS='--name drone-7'"

demo: $(VENV)/.installed
	$(BIN)/covey demo --out build/demo

flash site upgrade backup renew revoke: $(VENV)/.installed-ansible
	$(BIN)/covey fleet play $@ $(ARGS)

test: programs $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-fleet: $(VENV)/.installed-dev
	@scripts/install-test-programs fleet
	$(BIN)/pytest --exitfirst --verbose tests/provisioning/booted/test_fleet_life.py \
		tests/provisioning/booted/test_store_life.py

test-peers: programs $(VENV)/.installed-dev
	$(BIN)/pytest -rP tests/peers/field

test-arm64: $(VENV)/.installed-dev
	@scripts/install-test-programs arm64
	$(BIN)/pytest -rP tests/provisioning/booted/test_arm64.py

soak: $(VENV)/.installed-dev
	@scripts/install-test-programs soak
	$(BIN)/python -m tests.soak $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases ansible
	$(BIN)/lint-imports
	cd ansible && PATH="$(abspath $(BIN)):$$PATH" PYTHONWARNINGS="ignore:DSA" ansible-lint

bench: programs $(VENV)/.installed-dev $(PEERS)/.installed
	$(BIN)/python -m benchmarks.peers_table $(abspath $(PEERS))/bin/python $(ROWS) $(if $(DATA),--data "$(DATA)")
	$(BIN)/python -m benchmarks.commands reading $(abspath $(PEERS))/bin/python
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.packets speed $(abspath $(PEERS))/bin/python
	$(BIN)/python -m benchmarks.packets memory
	$(BIN)/python -m benchmarks.packets commands
	$(BIN)/python -m benchmarks.watching
	$(BIN)/python -m benchmarks.baskets --screen

accuracy: programs $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.accuracy "$(or $(DATA),$(error Give DATA=FOLDER; see docs/benchmarks.md))"
	$(BIN)/python -m benchmarks.failures "$(DATA)"
	$(BIN)/python -m benchmarks.anomalies "$(DATA)"
	$(BIN)/python -m benchmarks.adaptive "$(DATA)"
	$(BIN)/python -m benchmarks.month "$(DATA)"
	$(BIN)/python -m benchmarks.poisoning "$(DATA)"
	$(BIN)/python -m benchmarks.secure_sum "$(DATA)"
	$(BIN)/python -m benchmarks.baskets "$(DATA)"
	$(BIN)/python -m benchmarks.among_peers "$(DATA)"
	$(BIN)/python -m benchmarks.among_peers "$(DATA)" --clusters
	$(BIN)/python -m benchmarks.flights "$(DATA)"
	$(BIN)/python -m benchmarks.packets counts "$(DATA)"
	$(BIN)/python -m benchmarks.starter flag "$(DATA)/captures/labelled" "$(DATA)/captures/ordinary"

reproduce: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.reproduce "$(or $(DATA),$(error Give DATA=FOLDER))" build/reproduction $(ARGS)

starter: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.starter train

scale: programs $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.rekeying
	$(BIN)/python -m benchmarks.large_fleet
	$(BIN)/python -m benchmarks.dashboard

# Pins what boards install, for every Python and architecture at once.
PIN := $(abspath $(BIN))/uv pip compile --quiet --universal --python-version 3.10 --generate-hashes \
	--no-header --no-annotate --upgrade
pins: $(VENV)/.installed-dev
	cd deploy/covey_deploy/requirements && \
	$(PIN) base.in -o base.txt && $(PIN) web.in -o web.txt && \
	$(PIN) --no-deps device.in -o device.txt && $(PIN) --no-deps build.in -o build.txt

programs:
	@scripts/install-test-programs

$(VENV)/bin/pip $(PEERS)/bin/pip:
	scripts/make-venv $(PYTHON) $(@:/bin/pip=)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing Covey and its Python packages into $(VENV)."
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-ansible: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing Covey and Ansible into $(VENV)."
	$(BIN)/pip install --quiet --editable '.[ansible]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing Covey and its test tools into $(VENV)."
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(PEERS)/.installed: benchmarks/peers/requirements.txt | $(PEERS)/bin/pip
	@echo "Installing the peers into $(PEERS). PyTorch takes a gigabyte or more."
	$(PEERS)/bin/pip install --quiet --requirement $<
	@touch $@
