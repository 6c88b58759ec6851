"""Measures a NETCONF server with ncclient, and prints the figures as JSON. netconf.go runs it."""
import json
import multiprocessing
import sys
import time

import ncclient.transport.ssh
from ncclient import manager
from ncclient.operations import RPCError
from ncclient.xml_ import to_ele

# By default ncclient looks for requests to send every 100 ms, which would hide any server.
ncclient.transport.ssh.TICK = 0.001

BASE = "urn:ietf:params:xml:ns:netconf:base:1.0"
WITH_CONFIG, UNTIL_COMMIT = "urn:fiberhome:yang:lock-with-config", "urn:fiberhome:yang:unlock-after-committing"
job = json.load(sys.stdin)


def connect(number):
    host, port = job["Addresses"][number % len(job["Addresses"])].split(":")
    session = manager.connect(
        host=host, port=port, username=job["User"], password=job["Password"] or None, key_filename=job["Key"] or None,
        hostkey_verify=False, allow_agent=False, look_for_keys=False, nc_params={"capabilities": [WITH_CONFIG, UNTIL_COMMIT]})
    session.timeout = 120
    return session


def interfaces(numbers):
    entries = "".join(
        f'<interface><name>eth{n}</name><description>{time.time_ns()}</description>'
        '<type xmlns:t="urn:ietf:params:xml:ns:yang:iana-if-type">t:ethernetCsmacd</type></interface>' for n in numbers)
    return f'<interfaces xmlns="urn:ietf:params:xml:ns:yang:ietf-interfaces">{entries}</interfaces>'


def standard(session, change):
    while True:
        try:
            session.lock()
            break
        except RPCError as error:
            if error.tag not in ("lock-denied", "resource-denied"):
                raise
            time.sleep(0.001)
    session.edit_config(f'<config xmlns="{BASE}">{change}</config>')
    session.commit()
    session.unlock()


def extended(session, change):
    def told(name):
        assert name in session.take_notification(timeout=120).notification_xml

    reply = session.dispatch(to_ele(
        f'<lock xmlns="{BASE}"><target><candidate/></target><unlock-after-committing xmlns="{UNTIL_COMMIT}"/>'
        f'<config xmlns="{WITH_CONFIG}">{change}</config></lock>'))
    if ">waiting<" in reply.xml:
        told("lock-granted")
    session.commit()
    told("lock-released")


def count_cycles(number, together, counts):
    """Each session changes an interface of its own, through a warm-up and then for the duration."""
    cycle, count = extended if job["Extended"] else standard, 0
    with connect(number) as session:
        together.wait(120)
        start = time.monotonic() + job["Seconds"] / 4
        while time.monotonic() < start + job["Seconds"]:
            cycle(session, interfaces([number]))
            count += start <= time.monotonic() < start + job["Seconds"]
    counts[number] = count


def cycles():
    together, counts = multiprocessing.Barrier(job["Sessions"]), multiprocessing.Array("i", job["Sessions"])
    workers = [multiprocessing.Process(target=count_cycles, args=(n, together, counts)) for n in range(job["Sessions"])]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert all(worker.exitcode == 0 for worker in workers)
    return [sum(counts) / job["Seconds"]]


def milliseconds(action):
    began = time.monotonic()
    action()
    return 1000 * (time.monotonic() - began)


def bulk():
    """Times a change of every interface, and a read of them all."""
    with connect(0) as session:
        change = interfaces(range(job["Interfaces"]))
        figures = [milliseconds(lambda: standard(session, change)), milliseconds(lambda: session.get_config("running"))]
        assert len(session.get_config("running").data_ele[0]) == job["Interfaces"]
    return figures


print(json.dumps(bulk() if job["Interfaces"] else cycles()))
