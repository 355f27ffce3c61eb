// `lookup` checks no bounds, and `settle` never ends for an even number.
func.func @lookup(%table: tensor<100x16xf32>, %ids: tensor<4xi32>) -> tensor<4x16xf32> {
  %empty = tensor.empty() : tensor<4x16xf32>
  %rows = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<4xi32>) outs(%empty : tensor<4x16xf32>) {
  ^bb0(%id: i32, %unused: f32):
    %row = arith.index_cast %id : i32 to index
    %col = linalg.index 1 : index
    %value = tensor.extract %table[%row, %col] : tensor<100x16xf32>
    linalg.yield %value : f32
  } -> tensor<4x16xf32>
  return %rows : tensor<4x16xf32>
}
func.func @settle(%x: tensor<4xi32>) -> tensor<4xi32> {
  %empty = tensor.empty() : tensor<4xi32>
  %out = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xi32>) outs(%empty : tensor<4xi32>) {
  ^bb0(%start: i32, %unused: i32):
    %one = arith.constant 1 : i32
    %three = arith.constant 3 : i32
    %end = scf.while (%n = %start) : (i32) -> i32 {
      %more = arith.cmpi ne, %n, %one : i32
      scf.condition(%more) %n : i32
    } do {
    ^bb0(%n: i32):
      %next = arith.muli %n, %three : i32
      scf.yield %next : i32
    }
    linalg.yield %end : i32
  } -> tensor<4xi32>
  return %out : tensor<4xi32>
}
