# The everyday commands. CMake does the building, in folders under build/.

DIR ?= /usr/include
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
WERROR ?= OFF
# A regular expression that picks C tests by name, as in: make test-c ONLY=threads/
ONLY ?= .

# A folder's name is taken as typed, even with a $ in it. Only some shells expand the ~ in NAME=~/x.
at_home = $(if $(filter ~/%,$(firstword $1)),$(HOME)/$(subst <~/,,<$1),$1)
override DIR := $(call at_home,$(value DIR))
override PREFIX := $(call at_home,$(PREFIX))
comma := ,
export DIR PREFIX JOBS
MAKEFLAGS += --no-print-directory
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

# $(call configure,FOLDER,OPTIONS), $(call build,FOLDER,TARGETS) and $(call ctest,FOLDER)
configure = cmake -S . -B build/$1 --log-level=WARNING -DCOVEY_WERROR=$(WERROR) $2
build = MAKEFLAGS=-s cmake --build build/$1 --parallel $(JOBS) $(if $2,--target $2)
# Many tests mostly wait, so more of them run at once than there are CPUs.
ctest = cd build/$1 && ctest --parallel $$((2 * $(JOBS))) --progress --output-on-failure \
        --no-tests=error -R '$(ONLY)'
# Makes the targets that follow it two at a time, and prints each command's output in one piece.
side_by_side = $(MAKE) SIDE_BY_SIDE=1 --jobs=2 --output-sync=line --keep-going

.PHONY: all install demo demo-mpi test test-all test-c test-python test-slow test-asan test-tsan \
        test-python-slow test-python-asan test-python-new test-ranks test-pythons test-hosts \
        wheels lint format bench figures soak coverage man docs abi clean

all: ## Build the shared and the static library; MPI=ON adds libcovey-mpi
	@scripts/install-needs build $(if $(filter ON,$(MPI)),mpi)
	$(call configure,release,-DCOVEY_MPI=$(or $(MPI),OFF))
	$(call build,release)

install: all ## Install under PREFIX, with what `make man` or `make docs` has built
	@rm -f build/release/install_manifest.txt # an install under sudo leaves one of root's
	cmake --install build/release --prefix "$$PREFIX"
	@case "$$DESTDIR$$PREFIX" in /usr | /usr/local) \
		if [ -w /etc/ld.so.cache ]; then PATH="$$PATH:/sbin" ldconfig; fi ;; esac

demo: ## Work through every file of DIR in a process pool, then survive a crash
	@scripts/install-needs build
	$(call configure,demo,-DCOVEY_EXAMPLES=ON)
	$(call build,demo,demo)
	build/demo/examples/demo "$$DIR"

demo-mpi: ## The same on three MPI ranks
	@scripts/install-needs build mpi
	$(call configure,demo-mpi,-DCOVEY_EXAMPLES=ON -DCOVEY_MPI=ON)
	$(call build,demo-mpi,demo_mpi)
	scripts/mpiexec -n 3 build/demo-mpi/examples/demo_mpi "$$DIR"

test: needs-test ## The behaviour tests: the next two
	@$(side_by_side) test-c test-python

test-c: needs-test ## The C and C++ tests, the examples, the manual's programs and the ABI
	$(call configure,test,-DCOVEY_TESTS=ON -DCOVEY_MPI=OFF)
	$(call build,test)
	$(call ctest,test) --label-exclude slow

test-python: needs-test ## The pytest suite, on python3
	scripts/test-python suite

# The fault scenarios have tight deadlines, so they run alone. The longest stages start first, so
# that both CPUs are busy to the end.
test-all: needs-test-all test ## Those, the fault scenarios, and the next six
	scripts/test-python faults
	@$(side_by_side) test-python-slow test-python-new test-slow test-python-asan test-tsan test-asan

test-slow: needs-test-all configure-test ## MPI, the model, installing, and huge payloads
	$(call build,test)
	$(call ctest,test) --label-regex slow

test-python-slow: needs-test-all ## CPython's and joblib's own tests, pip, MPI and the examples
	scripts/test-python cpython joblib install cluster examples

test-python-asan: needs-test-all ## The extension's tests under the sanitizers of test-asan
	scripts/test-python asan

# Optimising takes most of a build's time, and test-python's install does it.
test-python-new: export SKBUILD_CMAKE_BUILD_TYPE = Debug
test-python-new: export STEPS = suite
test-python-new: threaded = test_thread or test_futures or test_order or test_callbacks or \
    test_runs or test_properties or test_reentry
test-python-new: needs-test-all ## The tests of threads on free-threaded 3.14, and 3.15's lazy imports
	CFLAGS=-O1 LIBRARIES=numpy PYTEST_ADDOPTS="--start-method=forkserver -k '$(threaded)'" \
	    scripts/test-pythons 3.14t
	LIBRARIES= TESTS=tests/python/test_interpreter_options.py scripts/test-pythons 3.15

test-ranks: needs-test-all ## Python's behaviour tests on three ranks, under Open MPI and MPICH
	@scripts/install-needs mpich
	scripts/test-python ranks
	MPICC=mpicc.mpich MPIEXEC=mpiexec.mpich scripts/test-python cluster ranks

# Before GCC 15, the run-time library can deadlock in the child of a program that has threads.
test-asan: sanitizers = $(CURDIR)/build/toolchains/sanitizers
test-asan: needs-test-all ## The C tests under AddressSanitizer and UndefinedBehaviorSanitizer
	$(call configure,asan,-DCOVEY_TESTS=ON -DCOVEY_SANITIZE=address$(comma)undefined)
	$(call build,asan)
	scripts/conda-prefix $(sanitizers) 'libsanitizer>=15'
	export LD_LIBRARY_PATH=$(sanitizers)/lib; $(call ctest,asan)

test-tsan: needs-test-all ## The C tests under ThreadSanitizer, built with clang
	$(call configure,tsan,-DCOVEY_TESTS=ON -DCOVEY_SANITIZE=thread -DCMAKE_C_COMPILER=clang \
		-DCMAKE_CXX_COMPILER=clang++)
	$(call build,tsan)
	$(call ctest,tsan)

test-pythons: needs-test ## The Python tests, on every supported version
	scripts/test-pythons

test-hosts: needs-test ## The behaviour tests on glibc 2.28, musl, gVisor and aarch64; HOSTS picks
	@scripts/install-needs hosts
	scripts/test-hosts $(HOSTS)

wheels: ## Build and try a manylinux wheel in dist/ for each supported Python; VERSIONS picks
	@scripts/install-needs build python wheels
	scripts/make-wheels $(VERSIONS)

lint: ## Check the format, and run the linters and the type checker
	@scripts/install-needs build test test-all mpi python bench lint
	scripts/lint

format: ## Format the C, C++ and Python code in place
	@scripts/install-needs python lint
	scripts/lint --format

bench: ## Measure covey beside its peers
	@scripts/install-needs build mpi python bench
	bench/run

figures: ## Rewrite the manual's tables and pictures from the results of `make bench`
	build/bench-venv/bin/python bench/figures.py

soak: needs-test-all configure-test ## Run the chaos test for long
	$(call build,test,soak)

# The tests that step through each instruction are too slow with the counters in.
coverage: needs-test ## Show which lines of src/ the C tests never run
	@scripts/install-needs coverage
	$(call configure,coverage,-DCOVEY_TESTS=ON -DCOVEY_COVERAGE=ON -DCMAKE_BUILD_TYPE=Debug)
	$(call build,coverage)
	find build/coverage -name '*.gcda' -delete
	$(call ctest,coverage) -E after_each_store
	gcovr --filter src/ --print-summary --html-details build/coverage/index.html build/coverage

man: ## Generate the C library's man pages in build/release/docs/man
	@scripts/install-needs build docs
	$(call configure,release)
	$(call build,release,man)

docs: man ## Those, and the manual as a site in build/release/docs/html
	@scripts/install-needs python
	scripts/make-site build/release/docs

abi: needs-test-all configure-test ## Record the ABI that the tests hold the libraries to
	$(call build,test,record_abi)

clean: ## Remove everything that was built
	rm -rf build dist

.PHONY: help needs-test needs-test-all configure-test

help: ## List these commands
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18

needs-test:
	@scripts/install-needs build test python

needs-test-all:
	@scripts/install-needs build test test-all mpi python docs

configure-test:
	$(call configure,test,-DCOVEY_TESTS=ON -DCOVEY_MPI=ON)
