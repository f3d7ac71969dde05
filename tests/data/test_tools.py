import json

import pydantic
import pytest

from resolvent.data import Image, ToolExecutionRequest, ToolExecutionResult, ToolSpecification

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
IMAGE = Image(base64_data="YQ==", mime_type="image/png")
LINKED = Image(url="https://example.com/a.png")
MCP_RESULT = {
    "content": [
        {"type": "text", "text": "one"},
        {"type": "image", "data": "YQ==", "mimeType": "image/png"},
        {"type": "text", "text": "two", "annotations": {"audience": ["user"]}},
        {"type": "audio", "data": "U0VDUkVU", "mimeType": "audio/wav"},
        {"type": "image", "data": "damaged!", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a", "blob": "U0VDUkVU"}},
    ],
    "structuredContent": {"rows": [1, None]},
    "isError": True,
    "_meta": {"trace": "t"},
}


def test_a_specification_keeps_each_providers_keys_for_that_provider():
    common = {"name": "weather", "description": "d"}
    function = {**common, "parameters": SCHEMA, "strict": True}
    anthropic = {**common, "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}
    spec = ToolSpecification.from_openai({"type": "function", "function": function})
    assert spec == ToolSpecification.from_openai({"type": "function", **function})
    assert spec.metadata == {"openai": {"strict": True}}
    assert spec.to_openai() == {"type": "function", "function": function}
    assert spec.to_openai("responses") == {"type": "function", **function}
    assert spec.to_mcp() == {**common, "inputSchema": SCHEMA}
    assert ToolSpecification.from_anthropic(anthropic).to_anthropic() == anthropic


def test_a_specification_is_an_immutable_value_that_may_have_no_parameters():
    spec = ToolSpecification(name="now", description="d", metadata={"tags": ["a"]})
    assert spec.parameters.to_dict() == {"type": "object", "properties": {}}
    assert {spec.replace(name="then").replace(name="now")} == {spec}
    with pytest.raises(TypeError, match="read-only"):
        spec.metadata["tags"].append("b")


def test_the_objects_of_an_sdk_are_read_like_their_dicts():
    class Tool(pydantic.BaseModel):
        name: str
        title: str | None = None
        input_schema: dict = pydantic.Field(alias="inputSchema")

    tool = {"name": "a", "inputSchema": SCHEMA}
    assert ToolSpecification.from_mcp(Tool(**tool)).to_mcp() == tool


def test_a_request_keeps_its_arguments_as_written():
    request = ToolExecutionRequest(id="1", name="a", arguments='{ "city":"Köln"')
    for api in ("chat", "responses"):
        assert ToolExecutionRequest.from_openai(request.to_openai(api)) == request
    with pytest.raises(ValueError, match="arguments of 'a' are not valid JSON"):
        request.parse_arguments()
    assert request.replace(arguments=" ").parse_arguments() == {}
    assert request.replace(id="").id is None


def test_a_request_has_each_providers_form():
    request = ToolExecutionRequest(id="1", name="a", arguments='{"city": "Köln"}')
    function = {"name": "a", "arguments": request.arguments}
    assert request.to_openai() == {"id": "1", "type": "function", "function": function}
    assert ToolExecutionRequest.from_openai({"id": "item", "call_id": "1", **function}) == request
    assert request.to_anthropic() == {"type": "tool_use", "id": "1", "name": "a", "input": {"city": "Köln"}}
    assert ToolExecutionRequest.from_anthropic(request.to_anthropic()) == request
    assert request.to_mcp() == {"name": "a", "arguments": {"city": "Köln"}}
    assert ToolExecutionRequest.from_mcp(request.to_mcp(), id="1") == request
    assert ToolExecutionRequest.from_mcp({"name": "a"}) == ToolExecutionRequest(name="a", arguments="{}")


def test_an_mcp_result_arrives_whole():
    result = ToolExecutionResult.from_mcp(MCP_RESULT, tool_name="a", id="1")
    assert (result.result, result.images, result.is_error) == ("one\ntwo", (IMAGE,), True)
    assert json.dumps(result.structured) == '{"rows": [1, null]}'
    assert result.to_mcp() == MCP_RESULT


def test_binary_content_is_never_shown_to_a_model_as_text():
    result = ToolExecutionResult.from_mcp(MCP_RESULT, tool_name="a", id="1")
    for message in (result.to_openai(), result.to_openai("responses"), result.to_anthropic()):
        assert "audio/wav" in str(message)
        assert "U0VDUkVU" not in str(message)


def test_replacing_the_text_or_the_images_of_a_result_keeps_the_rest():
    result = ToolExecutionResult(tool_name="a", content=["one", IMAGE, "two"])
    assert result.replace(id="2").content == ("one", IMAGE, "two")
    assert result.replace(result="new").content == ("new", IMAGE)
    assert result.replace(images=[]).content == ("one", "two")


def test_a_text_result_has_each_providers_form():
    result = ToolExecutionResult(id="1", tool_name="a", result="no", is_error=True)
    assert result.to_mcp() == {"content": [{"type": "text", "text": "no"}], "isError": True}
    assert result.to_openai() == {"role": "tool", "tool_call_id": "1", "content": "no"}
    assert result.to_openai("responses") == {"type": "function_call_output", "call_id": "1", "output": "no"}
    assert result.to_anthropic() == {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": "no",
        "is_error": True,
    }
    assert ToolExecutionResult.from_anthropic(result.to_anthropic(), tool_name="a") == result
    assert ToolExecutionResult.from_openai(result.to_openai(), tool_name="a") == result.replace(is_error=False)


def test_images_reach_the_providers_that_take_them():
    result = ToolExecutionResult(id="1", tool_name="a", result="see", images=[IMAGE, LINKED])
    assert result.to_anthropic()["content"][1:] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "YQ=="}},
        {"type": "image", "source": {"type": "url", "url": LINKED.url}},
    ]
    assert ToolExecutionResult.from_anthropic(result.to_anthropic(), tool_name="a") == result
    assert ToolExecutionResult.from_openai(result.to_openai("responses"), tool_name="a") == result
    assert result.to_openai()["content"] == f"see\n[image: image/png, omitted]\n[image: {LINKED.url}]"
    assert result.to_mcp()["content"][2] == {"type": "resource_link", "uri": LINKED.url, "name": "image"}


def test_structured_content_stands_in_for_missing_text():
    result = ToolExecutionResult(tool_name="a", structured={"n": 0})
    assert result.result == result.to_openai()["content"] == result.to_anthropic()["content"] == '{"n": 0}'


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ToolSpecification(name="a"), "description"),
        (lambda: ToolSpecification(name="a", description=None), "description must be str"),
        (lambda: ToolSpecification(name=" ", description="d"), "name must not be blank"),
        (lambda: ToolSpecification.from_mcp({"name": "a", "input_schema": {}}), "key 'inputSchema'"),
        (lambda: ToolSpecification.from_mcp({"name": "a", "inputSchema": []}), "inputSchema of the tool 'a'"),
        (lambda: ToolSpecification.from_openai({"type": "web_search"}), "not 'web_search'"),
        (lambda: ToolSpecification(name="a", description="d").to_openai("other"), "api must be"),
        (lambda: ToolExecutionRequest(name="a", arguments={}), "arguments must be str"),
        (lambda: ToolExecutionRequest(name="a", arguments="[]").to_mcp(), "must be a JSON object"),
        (lambda: ToolExecutionRequest(name="a", arguments='{"n": NaN}').to_mcp(), "NaN is not"),
        (lambda: ToolExecutionRequest(name="a", arguments='{"n": 1e999}').to_mcp(), "1e999 is too large"),
        (lambda: ToolExecutionResult(tool_name="a", result=1), "result must be str"),
        (lambda: ToolExecutionResult(tool_name="a", content=[{}]), "each part of content"),
        (lambda: ToolExecutionResult.from_mcp({"error": "busy"}, tool_name="a"), "key 'content'"),
        (lambda: ToolExecutionResult.from_openai({"role": "user"}, tool_name="a"), "role 'tool'"),
    ],
)
def test_mistakes_name_their_field(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_null_stands_for_no_arguments():
    assert ToolExecutionRequest(name="a", arguments="null").parse_arguments() == {}
