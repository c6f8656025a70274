"""`udvla-bench serve`."""

import sys
from contextlib import closing, redirect_stdout, suppress
from typing import Annotated

from typer import Option

from udvla_bench import Checkpoint, PolicyName, PolicyOptions, SuiteName, SuiteOptions


def serve(
    suite: SuiteName,
    policy: PolicyName,
    checkpoint: Checkpoint = None,
    policy_options: PolicyOptions = None,
    suite_options: SuiteOptions = None,
    keys: Annotated[
        list[str] | None, Option("-K", metavar="KEY=VALUE", help="A message key, as in -K prompt_key=text.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, help="The policy seed for clients that send none.")
    ] = 0,
) -> None:
    """Offer a policy over openpi's protocol and print the URL. Set UDVLA_API_KEY to require that key."""
    from udvla_bench import choose_policy, describe_policy, load_suite, parse_assignments, parse_options
    from udvla_policies.remote.keys import OpenpiKeys
    from udvla_policies.remote.native import served_info
    from udvla_policies.remote.server import PolicyServer, open_listener
    from udvla_policies.remote.transport import API_KEY_VARIABLE, read_api_key

    api_key = read_api_key()
    message_keys = parse_options(OpenpiKeys, parse_assignments(keys), "-K")
    stdout = sys.stdout
    with redirect_stdout(sys.stderr), open_listener(host, port) as listener, suppress(KeyboardInterrupt):
        protocol = load_suite(suite, parse_assignments(suite_options)).protocol
        choice = choose_policy(policy, checkpoint, parse_assignments(policy_options))
        with closing(choice.load(protocol, None)) as loaded:
            info = served_info(describe_policy(choice, loaded).model_dump())
            server = PolicyServer(loaded, info, keys=message_keys, seed=seed, api_key=api_key)
            access = (
                "with an API key" if api_key else f"to anyone who can reach it: {API_KEY_VARIABLE} is not set"
            )
            print(f"Serving {choice.name} for {suite}, {access}. Stop with Ctrl-C.")
            address = f"[{host}]" if ":" in host else host
            print(f"ws://{address}:{listener.getsockname()[1]}", file=stdout, flush=True)
            server.run(listener)
