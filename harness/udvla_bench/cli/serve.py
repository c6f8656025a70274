import sys
from contextlib import closing, redirect_stdout, suppress
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments


def serve(
    suite: arguments.SuiteName,
    policy: arguments.PolicyName,
    checkpoint: arguments.Checkpoint = None,
    policy_options: arguments.PolicyOptions = None,
    suite_options: arguments.SuiteOptions = None,
    policy_wrappers: arguments.PolicyWrappers = None,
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
    request = arguments.policy_request(locals())

    from udvla_bench.core.options import parse_options
    from udvla_bench.core.plugins import load_suite
    from udvla_bench.running.policy_host import PolicyHost
    from udvla_bench.running.serving.keys import OpenpiKeys
    from udvla_bench.running.serving.native import served_info
    from udvla_bench.running.serving.server import PolicyServer, open_listener
    from udvla_bench.running.serving.transport import API_KEY_VARIABLE, read_api_key

    api_key = read_api_key()
    message_keys = parse_options(OpenpiKeys, arguments.assignments(keys), "-K")
    stdout = sys.stdout
    with (
        redirect_stdout(sys.stderr),
        open_listener(host, port) as listener,
        suppress(KeyboardInterrupt),
        closing(PolicyHost(request)) as hosted,
    ):
        protocol = load_suite(suite, arguments.assignments(suite_options)).protocol
        hosted.check(protocol, None)
        record = hosted.load(protocol, None).record
        server = PolicyServer(
            hosted.policy, served_info(record), keys=message_keys, seed=seed, api_key=api_key
        )
        access = (
            "with an API key" if api_key else f"to anyone who can reach it: {API_KEY_VARIABLE} is not set"
        )
        print(f"Serving {record.name} for {suite}, {access}. Stop with Ctrl-C.")
        address = f"[{host}]" if ":" in host else host
        print(f"ws://{address}:{listener.getsockname()[1]}", file=stdout, flush=True)
        server.run(listener)
