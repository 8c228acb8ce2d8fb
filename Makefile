# To use another interpreter, as on a Raspberry Pi: make demo PYTHON=python3
PYTHON ?= $$(scripts/find-python $$(cat .python-version))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint race clean

demo: .venv/.convert
	$(BIN)/python examples/convert_and_stream.py

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	printf '%s\n' linux darwin win32 | \
		xargs -P 2 -I {} $(BIN)/mypy --platform {} --cache-dir .mypy_cache/{}

race: .venv/.everything
	$(BIN)/python -m benchmarks.race

clean:
	rm -rf .venv .venv-uv build dist

.venv/.created: .python-version
	python=$(PYTHON) && "$$python" -m venv --clear .venv
	$(INSTALL) --upgrade pip
	touch $@

.venv/.convert: .venv/.created pyproject.toml constraints.txt
	$(INSTALL) --editable ".[convert]"
	touch $@

.venv/.everything: .venv/.created pyproject.toml constraints.txt
	$(INSTALL) --editable ".[convert,formats,onnx,train,report,web,mqtt]" --group dev --group peers
	touch $@ .venv/.convert
