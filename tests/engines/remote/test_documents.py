from omni_demo.conversation import Conversation, Notice, Turn
from omni_demo.media import Document
from tests.engines.remote.servers import delta, events_of, front, only, refusal, stream


def about(text):
    return Conversation((Turn.question("Well?", [Document("lease.pdf", text, 1)]),))


async def test_our_server_gets_a_document_as_a_file_to_fit_by_itself(ours):
    with front(ours.url) as engine:
        await events_of(engine, about("Dépôt: £1340"))
    [document] = ours.engine.asked[0][0].turns[0].media
    assert (document.name, document.text) == ("lease.pdf.txt", "Dépôt: £1340")


async def test_another_server_gets_as_much_of_the_text_as_it_takes(other):
    def respond(request):
        if len(str(request["messages"])) > 3000:
            return refusal(400, "This model's maximum context length is 1000 tokens.")
        return stream(delta(content="Hi."), delta("stop"), "[DONE]")

    other.respond = respond
    with front(other.url) as engine:
        events = await events_of(engine, about("word " * 5000))
    assert other.requests[-1]["messages"][0]["content"][0]["text"].count("word") > 200
    assert [each.text[:25] for each in only(Notice, events)] == ["lease.pdf: only the first"]
